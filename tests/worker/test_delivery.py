"""When the loop has to wake for results. tests/faults/test_results_with_claims.py has what reaches the database."""

from unittest.mock import Mock

from queueworker.rules.job import ClaimedJob
from queueworker.runtime.supervisor.delivery import Delivery
from queueworker.runtime.supervisor.recorder import Recorder


def test_a_result_that_waits_behind_a_claim_does_not_hide_the_time_to_resend():
    """The loop leaves out a step whose time has passed. With no job to run, it would then sleep for a second."""
    link, recorder = Mock(), Recorder({}, Mock())
    delivery = Delivery(link, recorder, Mock(), "worker", keep=0)
    first, second = (ClaimedJob(job_id, 7, "job", "default", 0, b"{}", None, None) for job_id in (1, 2))
    recorder.claimed([first, second])
    recorder.succeeded([first], [1], [2], [0], [""])
    assert delivery.hand_to_claim(100)
    recorder.succeeded([second], [1], [2], [0], [""])

    delivery.send(100)

    link.start_quietly.assert_not_called()
    assert 100 < delivery.due < 100.05
