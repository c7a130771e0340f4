"""All that the service does in the background."""

import logging
from datetime import datetime, timedelta

import httpx
from pydantic import BaseModel, Field
from sqlalchemy import func, select

import tenure
from examples.orders.database import Charge, Session, Shop, engine, outbox

CREDIT_CENTS = 10_000

app = tenure.Worker()
app.background(outbox.relay(engine), interval=0.2)
log = logging.getLogger("orders")


class Order(BaseModel):
    # The shop picks the id, so that sending an order twice places it once.
    id: str = Field(min_length=1, max_length=100)
    customer: str = Field(min_length=1, max_length=100)
    cents: int = Field(gt=0, le=10**9)


class Invoice(BaseModel):
    number: str
    customer: str
    total: str


def mail(to: str, text: str) -> None:
    """It stands in for a mail server."""
    log.info("mail to %r: %r", to, text)


# Signing up


@app.task
def welcome(shop: str) -> None:
    with Session() as session:
        email = session.get_one(Shop, shop).email
    mail(email, f"Welcome, {shop}")
    remind.using(id=shop, delay=timedelta(days=3)).enqueue_on_completion(email)


@app.task
def remind(email: str) -> None:
    mail(email, "Have you finished setting up your shop?")


# An order's three stages


# The key is the customer, and an ordered group runs one job of a key at a time across all workers.
# So the balance read here cannot change before the charge is written.
@app.task(ordered=True, concurrency=8, timeout=60)
def charge(shop: str, order: Order) -> None:
    with Session.begin() as session:
        # A worker that dies after the commit leaves its job to run again.
        if session.get(Charge, (shop, order.id)) is None:
            theirs = select(func.sum(Charge.cents)).filter_by(shop=shop, customer=order.customer)
            if (session.scalar(theirs) or 0) + order.cents > CREDIT_CENTS:
                raise tenure.Fail("over the credit limit")
            session.add(
                Charge(shop=shop, order_id=order.id, customer=order.customer, cents=order.cents)
            )
    write_invoice.enqueue_on_completion(shop, order)


@app.task(processes=True, max_jobs=1000)
def write_invoice(shop: str, order: Order) -> None:
    total = f"${order.cents / 100:,.2f}"
    invoice = Invoice(number=f"{shop}/{order.id}", customer=order.customer, total=total)
    send_invoice.enqueue_on_completion(shop, invoice)


@app.task(concurrency=8)
def send_invoice(shop: str, invoice: Invoice) -> None:
    mail(invoice.customer, f"Invoice {invoice.number}: {invoice.total}")
    call_webhook.using(key=shop).enqueue_on_completion(shop, invoice)


# The shops take turns, and one whose server is slow holds at most two slots.
@app.task(rate="20/s", fair=True, max_per_key=2, concurrency=16, max_attempts=8)
def call_webhook(shop: str, invoice: Invoice) -> None:
    with Session() as session:
        url = session.get_one(Shop, shop).webhook_url
    httpx.post(url, json=invoice.model_dump(), timeout=10).raise_for_status()


@app.cron("0 2 * * *", tz="Europe/Berlin")
def nightly_report() -> None:
    # The slot and not the clock, since the job may run late.
    end = datetime.fromisoformat(tenure.current_message().headers["tenure-scheduled-for"])
    sales = (
        select(Shop.email, func.sum(Charge.cents))
        .join(Charge)
        .where(Charge.at >= end - timedelta(days=1), Charge.at < end)
        .group_by(Shop.name)
    )
    with Session() as session:
        for email, cents in session.execute(sales):
            mail(email, f"Yesterday you sold for ${cents / 100:,.2f}")
