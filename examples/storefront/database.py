"""The shop's tables. They share a database with the jobs, which lets an order and its jobs commit together."""

import functools
import os
from contextlib import AbstractContextManager
from datetime import datetime
from decimal import Decimal

from sqlalchemy import DateTime, Engine, ForeignKey, create_engine, func, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"

    sku: Mapped[str] = mapped_column(primary_key=True)
    price: Mapped[Decimal]


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]
    sku: Mapped[str] = mapped_column(ForeignKey("products.sku"))
    total: Mapped[Decimal]
    status: Mapped[str] = mapped_column(default="placed")
    placed_at: Mapped[datetime] = mapped_column(DateTime(timezone=True), server_default=func.now())


class Delivery(Base):
    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    sku: Mapped[str]
    quantity: Mapped[int]


@functools.cache
def engine() -> Engine:
    """Made on first use, so that importing the app leaves it safe to fork."""
    return create_engine(make_url(os.environ["QUEUEWORKER_DSN"]).set(drivername="postgresql+psycopg"))


def transaction() -> AbstractContextManager[Session]:
    return sessionmaker(engine(), expire_on_commit=False).begin()


def disconnect() -> None:
    engine().dispose()
    engine.cache_clear()
