from queueworker.rules.job import ClaimedJob
from queueworker.storage.workers.oom import Settlement
from queueworker_operator.rules.deaths import describe, oom_deaths
from tests.docs.manual import blocks
from tests.operator.samples import ended, pod


def test_the_readme_shows_an_oom_in_the_operators_own_words():
    killed = pod(state=ended())
    killed["metadata"]["name"] = "reports-7c9d5b6f4-x2x8q"
    [death] = oom_deaths(killed)
    hog = ClaimedJob(4, 1, "shop.jobs.build_report", "reports")
    others = [ClaimedJob(number, 1, "shop.jobs.export", "reports") for number in (1, 2, 3)]

    message = describe(death, Settlement(failed={"oom_killed": [hog]}, returned=others))

    [shown] = blocks("README.md", "console")
    assert " ".join(shown.text.split()).endswith(f"Warning OOMKilled QueueWorker/reports {message}")
