"""Options about how a run ends that could not do what they seem to say are refused at import."""

import pytest

from queueworker import App, InvalidSetting


def send(order_id: int) -> None: ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "write None for no limit"),
        ({"retry_until": 0}, "write None for no limit"),
        ({"max_exceptions": 0}, "max_exceptions: 0 is not a whole number"),
        ({"tries": True}, "tries: True is not a whole number"),
        ({"max_exceptions": 1, "backoff": 5}, "never retried.*write tries=1"),
        ({"debounce": 0}, "write None for a job that is not debounced"),
        ({"tries": 3, "backoff": [5, -1]}, "backoff: "),
        ({"lost_connection_errors": [OSError()]}, "is not an exception class"),
        ({"unique": "order_id"}, "a function of the arguments"),
        ({"unique_until": "started"}, "add unique=True"),
        ({"unique": True, "unique_until": "running"}, "'finished' or 'started'"),
        ({"alone": "yes"}, "not True or False"),
        ({"queue": "big", "oom_queue": "big"}, "the job's own queue"),
        ({"at_most_once": True, "oom_queue": "big"}, "a second time"),
        ({"middleware": ["timed"]}, "not a function of"),
    ],
    ids=str,
)
def test_the_refusal_names_the_job_and_the_rule(options, message):
    with pytest.raises(InvalidSetting, match=f"^job send: .*{message}"):
        App().job(name="send", **options)(send)


def test_a_wrong_default_is_blamed_on_the_app():
    with pytest.raises(InvalidSetting, match=r"^App: .*did you mean max_exceptions"):
        App(max_exception=3)
