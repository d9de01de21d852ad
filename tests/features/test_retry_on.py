"""Which failures a job with `retry_on` is retried after."""

import pytest

from queueworker import App, Fail, InvalidSetting, Release
from queueworker.jobs.context import Job
from queueworker.rules.job import ClaimedJob, Outcome, Run
from queueworker.rules.transitions import decide
from queueworker.runtime.children.failures import explain
from queueworker.runtime.children.runners import Program


def failure_reason(ending, *, attempts=0, app=None, **options):
    """None if the job runs again. `ending` is what the job raises, or an outcome that it has no part in."""
    app = app or App()

    @app.job(name="job", **options)
    def job() -> None:
        raise ending

    runner = Program(app).runners["job"]
    claimed = ClaimedJob(1, 1, "job", "default", args=b"{}", attempts=attempts, exceptions=attempts)
    if isinstance(ending, Outcome):
        return decide(claimed, Run(ending), runner.kind.policy).failure_reason
    with pytest.raises(Exception) as raised:
        runner.run(Job(claimed, None))
    return decide(claimed, explain(raised.value, 0, 0, runner.retry_on), runner.kind.policy).failure_reason


@pytest.mark.parametrize(
    ("ending", "options", "reason"),
    [
        (ConnectionError(), {}, None),
        (ConnectionResetError(), {"attempts": 22}, None),
        (ConnectionError(), {"attempts": 23}, "exception"),
        (ConnectionError(), {"attempts": 2, "tries": 3}, "exception"),
        (ConnectionError(), {"attempts": 1, "max_exceptions": 2}, "exception"),
        (KeyError(), {"tries": 5}, "exception"),
        (ExceptionGroup("", [ConnectionError(), ExceptionGroup("", [BrokenPipeError()])]), {}, None),
        (ExceptionGroup("", [ConnectionError(), KeyError()]), {}, "exception"),
        (Fail(), {"retry_on": Exception}, "exception"),
        (Release(), {}, None),
        (EOFError(), {"lost_connection_errors": [EOFError]}, None),
        (EOFError(), {"lost_connection_errors": [EOFError], "lost_connection_delay": None}, "exception"),
        (Outcome.CRASHED, {"tries": 5}, "crashed"),
        (Outcome.TIMEOUT, {"retry_on": TimeoutError}, "timeout"),
        (Outcome.TIMEOUT, {"fail_on_timeout": False}, None),
        (Outcome.WORKER_LOST, {}, None),
    ],
)
def test_only_what_it_names_is_retried_and_other_endings_keep_their_rule(ending, options, reason):
    assert failure_reason(ending, **{"retry_on": (ConnectionError,)} | options) == reason


def test_none_takes_back_the_default_of_the_app():
    assert failure_reason(KeyError(), app=App(retry_on=OSError), retry_on=None, tries=2) is None
    assert failure_reason(OSError(), app=App(retry_on=OSError), retry_on=None) == "exception"


@pytest.mark.parametrize("wrong", [OSError(), "OSError", [int], Fail, (OSError, Release)])
def test_what_cannot_be_retried_is_refused_at_import(wrong):
    with pytest.raises(InvalidSetting, match="retry_on: "):
        App(retry_on=wrong)
