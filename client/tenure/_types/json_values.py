"""Encoding what is given as `json=`."""

import dataclasses
import json
from datetime import date, time
from decimal import Decimal
from enum import Enum
from uuid import UUID


def _plain(value: object) -> object:
    """Turn what `json` cannot encode by itself into something that it can."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if not isinstance(value, type):
        if hasattr(value, "model_dump"):  # A pydantic model, known without importing pydantic.
            return value.model_dump(mode="json")
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain).encode
