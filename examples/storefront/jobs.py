"""What the shop does in the background."""

import csv
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path

from sqlalchemy import func, select

from queueworker import App, Fail, FailedJob, batch, chain, current_job
from storefront import database, services
from storefront.database import Delivery, Order, Product, transaction

OWNER = "owner@example.com"

app = App()
app.on_process_stop(database.disconnect)


@app.job(tries=5, backoff=["10s", "5m"], concurrency_limit=1, limit_by="email")
def charge_order(order_id: int, email: str) -> None:
    """One charge at a time for each customer, however many workers there are."""
    with transaction() as session:
        order = session.get_one(Order, order_id)
        try:
            # A job can run twice, and the key keeps the second run from charging again.
            services.charge(email, order.total, idempotency_key=f"order-{order_id}")
        except services.CardDeclined as error:
            raise Fail("the card was declined") from error
        order.status = "paid"


@charge_order.on_failure
def cancel_order(job: FailedJob) -> None:
    with transaction() as session:
        session.get_one(Order, job.args["order_id"]).status = "cancelled"


@app.job(queue="mail", tries=5, rate_limit="100/m")
def send_receipt(order_id: int) -> None:
    with transaction() as session:
        order = session.get_one(Order, order_id)
    services.send_mail(order.email, f"Your receipt for order {order_id}")


@app.job(priority=-1)  # a large import must not hold up orders
def import_product(sku: str, price: Decimal) -> None:
    if price <= 0:
        raise Fail(f"{sku} has the price {price}")
    with transaction() as session:
        session.merge(Product(sku=sku, price=price))


@app.job(queue="mail")
def announce_import() -> None:
    batch_id = current_job().batch_id
    assert batch_id is not None
    counts = app.control.batch(batch_id)
    services.send_mail(OWNER, f"Imported {counts.succeeded} of {counts.total} products")


@app.job(priority=-1, timeout="2h")
def import_deliveries(path: Path) -> int:
    """Adds a supplier's file of `sku,quantity` lines. If interrupted, it resumes and adds no line twice."""
    job = current_job()
    done: int = job.saved or 0
    with path.open(newline="") as file:
        lines = islice(csv.reader(file), done, None)
        while chunk := list(islice(lines, 1000)):
            done += len(chunk)
            with transaction() as session:
                session.add_all(Delivery(sku=sku, quantity=int(quantity)) for sku, quantity in chunk)
                job.save(done, connection=session)  # commits with the lines, or not at all
    return done


@app.job(priority=-1)
def split_catalogue(path: Path) -> int:
    """Adds a chain to its batch for each page of a supplier's catalogue. Form feeds separate the pages."""
    pages = range(path.read_text().count("\f") + 1)
    current_job().add_members(chain(read_page.prepare(path, page), store_prices.prepare()) for page in pages)
    return 0  # like every member, it says how many products it has stored


@app.job(priority=-1, fair_by="path")  # a thick catalogue must not hold up a thin one
def read_page(path: Path, page: int) -> dict[str, Decimal]:
    lines = path.read_text().split("\f")[page].strip().splitlines()
    return {sku: Decimal(price) for sku, price in map(str.split, lines)}


@app.job(priority=-1)
def store_prices() -> int:
    [prices] = current_job().inputs(dict[str, Decimal])
    with transaction() as session:
        for sku, price in prices.items():
            session.merge(Product(sku=sku, price=price))
    return len(prices)


@app.job(queue="mail")
def announce_catalogue() -> None:
    services.send_mail(OWNER, f"The new catalogue has {sum(current_job().inputs(int))} products")


def load_catalogue(path: Path) -> int:
    """Returns the id of the batch."""
    return batch([split_catalogue.prepare(path)], name=path.name, on_success=announce_catalogue.prepare()).enqueue().id


@app.job(cron="0 7 * * *", timezone="Europe/Paris")
def report_sales(days: int = 1) -> Decimal:
    paid = Order.status == "paid", Order.placed_at > datetime.now(UTC) - timedelta(days=days)
    with transaction() as session:
        total = session.scalar(select(func.sum(Order.total)).where(*paid)) or Decimal(0)
    services.send_mail(OWNER, f"Sales in the last {days * 24} hours: {total}")
    return total
