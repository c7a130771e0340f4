"""The tables, and the outbox through which a job commits with them."""

import os
from datetime import UTC, datetime

from sqlalchemy import DateTime, ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from tenure.contrib.sqlalchemy import Outbox

engine = create_engine(os.environ.get("ORDERS_DATABASE", "sqlite:///orders.db"))
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Shop(Base):
    """A tenant."""

    __tablename__ = "shops"
    name: Mapped[str] = mapped_column(primary_key=True)
    email: Mapped[str]
    webhook_url: Mapped[str]


class Charge(Base):
    __tablename__ = "charges"
    shop: Mapped[str] = mapped_column(ForeignKey(Shop.name), primary_key=True)
    order_id: Mapped[str] = mapped_column(primary_key=True)
    customer: Mapped[str]
    cents: Mapped[int]
    at: Mapped[datetime] = mapped_column(DateTime(timezone=True), default=lambda: datetime.now(UTC))


outbox = Outbox(Base.metadata)

if __name__ == "__main__":
    Base.metadata.create_all(engine)
