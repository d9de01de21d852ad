from pathlib import Path
from unittest.mock import Mock

import pytest

from queueworker.testing import JobQueue
from storefront import jobs


@pytest.mark.usefixtures("client")
def test_one_retry_of_a_mended_page_finishes_the_catalogue(
    job_queue: JobQueue, send_mail: Mock, tmp_path: Path
) -> None:
    path = tmp_path / "spring.txt"
    path.write_text("tea 4.50\ncoffee 6\n\fcocoa cheap\n\fmate 3\n")
    batch_id = jobs.load_catalogue(path)

    job_queue.drain(jobs.app, raise_errors=False)
    [failed] = job_queue.control.list(state="failed")
    send_mail.assert_not_called()

    path.write_text(path.read_text().replace("cheap", "2.20"))
    job_queue.control.retry(failed.id)
    job_queue.drain(jobs.app)

    send_mail.assert_called_once_with(jobs.OWNER, "The new catalogue has 4 products")
    assert job_queue.control.batch(batch_id).succeeded == 4
