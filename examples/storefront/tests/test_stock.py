from pathlib import Path

import pytest
from sqlalchemy import select

from queueworker.testing import JobQueue
from storefront import jobs
from storefront.database import Delivery, transaction


@pytest.mark.usefixtures("client")
def test_an_import_that_fails_at_a_bad_line_goes_on_once_that_is_mended(job_queue: JobQueue, tmp_path: Path) -> None:
    path = tmp_path / "deliveries.csv"
    lines = "".join(f"tea,{n}\n" for n in range(1500))
    path.write_text(lines.replace("tea,1234", "tea,many"))
    enqueued = jobs.import_deliveries.enqueue(path)

    job_queue.drain(jobs.app, raise_errors=False)
    assert jobs.app.control.get(enqueued.id).saved == 1000

    path.write_text(lines)
    jobs.app.control.retry(enqueued.id)
    job_queue.drain(jobs.app)

    assert jobs.app.control.wait(enqueued) == 1500
    with transaction() as session:
        assert sorted(session.scalars(select(Delivery.quantity))) == list(range(1500))
