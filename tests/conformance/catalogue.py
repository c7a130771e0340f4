"""The scenarios, by their ids. An id never changes, and docs/internals/conformance.md lists all."""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Scenario(NamedTuple):
    play: Callable
    """Takes a `Stage`."""
    deployment: str
    """The name of the fixture that it is played on."""


_scenarios = {}


def scenario(scenario_id, *, deployment="plain"):
    def register(play):
        assert scenario_id not in _scenarios, scenario_id
        _scenarios[scenario_id] = Scenario(play, deployment)
        return play

    return register


def scenarios():
    for module in pkgutil.iter_modules([Path(__file__).parent / "scenarios"]):
        importlib.import_module(f"tests.conformance.scenarios.{module.name}")
    return _scenarios
