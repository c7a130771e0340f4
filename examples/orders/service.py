"""A web service that takes orders for many shops. It answers once a job is safely stored."""

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, HttpUrl
from sqlalchemy.exc import IntegrityError

import tenure
from examples.orders import jobs
from examples.orders.database import Session, Shop, outbox

api = FastAPI(title="Orders")


class SignUp(BaseModel):
    name: str = Field(pattern=r"^[a-z0-9-]{1,40}$")
    email: str = Field(min_length=3, max_length=200)
    webhook_url: HttpUrl


@api.post("/shops", status_code=201)
def sign_up(form: SignUp) -> None:
    try:
        with Session.begin() as session:
            outbox.enqueue(session, jobs.welcome, form.name)
            session.add(Shop(**form.model_dump(mode="json")))
    except IntegrityError:
        raise HTTPException(409, "that name is taken") from None


@api.delete("/shops/{shop}/reminder")
async def cancel_reminder(shop: str) -> dict[str, bool]:
    try:
        reminder = await jobs.remind.using(timeout=5).afind(shop)
    except tenure.NotFound:
        raise HTTPException(404, "no reminder is waiting") from None
    return {"cancelled": await reminder.acancel(timeout=5)}


@api.post("/shops/{shop}/orders", status_code=202)
def place(shop: str, order: jobs.Order) -> dict[str, bool]:
    with Session() as session:
        if session.get(Shop, shop) is None:
            raise HTTPException(404, "there is no such shop")
    charge = jobs.charge.using(key=f"{shop}/{order.customer}", id=f"{shop}/{order.id}", timeout=5)
    return {"duplicate": charge.enqueue(shop, order).receipt.duplicate}


@api.exception_handler(tenure.Unavailable)
@api.exception_handler(tenure.OutcomeUnknown)
def ask_to_repeat(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "send the same request again"}, 503)
