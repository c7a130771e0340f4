"""A web service that takes orders. It answers as soon as an order is safe in the queue."""

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field

import tenure

api = FastAPI(title="Orders")
queue = tenure.AsyncClient(timeout=5)


class Order(BaseModel):
    # The caller picks the id, so that sending an order twice places it once.
    id: str = Field(min_length=1, max_length=100)
    customer: str = Field(min_length=1, max_length=100)
    cents: int = Field(gt=0, le=10**9)


@api.post("/orders", status_code=202)
async def place(order: Order) -> dict[str, bool]:
    try:
        receipt = await queue.publish(
            "orders", json=order.model_dump(), key=order.customer, id=order.id
        )
    except (tenure.Unavailable, tenure.OutcomeUnknown):
        raise HTTPException(503, "send the order again, with the same id") from None
    return {"duplicate": receipt.duplicate}
