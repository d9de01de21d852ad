from queueworker.rules.job import ClaimedJob
from queueworker.storage.workers.oom import Settlement
from queueworker_operator.rules.deaths import describe, oom_deaths
from tests.docs.manual import blocks
from tests.operator.samples import ended, pod


def test_the_readme_shows_an_oom_in_the_operators_own_words():
    killed = pod(state=ended())
    killed["metadata"]["name"] = "reports-588f7f67db-qzd84"
    [death] = oom_deaths(killed)
    hog = ClaimedJob(4, 1, "shop.jobs.build_report", "reports")
    others = [ClaimedJob(number, 1, "shop.jobs.build_report", "reports") for number in (1, 2, 3)]

    message = describe(death, Settlement(failed={"oom_killed": [hog]}, returned=others))

    [shown] = blocks("README.md", "console")
    assert f"Warning OOMKilled QueueWorker/reports {message} 2s Warning" in " ".join(shown.text.split())
