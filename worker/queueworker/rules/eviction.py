"""What an eviction says about the jobs that were in the pod."""

import re
from dataclasses import dataclass

from queueworker.rules.job import Outcome, Run

# The kubelet gives its cause only in words.
_OVER_ITS_OWN_LIMIT = re.compile(
    r"Pod ephemeral local storage usage exceeds|Usage of EmptyDir volume|Container worker exceeded its local ephemeral"
)
# Without a limit, a job can use up one of these on every node that it comes to. Memory always has a limit.
_NODE_IS_SHORT = re.compile(r"low on resource: (ephemeral-storage|inodes|pids)")


@dataclass(frozen=True)
class Eviction:
    pod_name: str
    words: str  # the kubelet's


def judge(eviction: Eviction, *, alone_in_a_clean_pod: bool) -> Run:
    """A job is guilty only if it ran alone in a clean pod.

    The kubelet takes up to two minutes to notice a full volume, so otherwise an earlier job may have filled it.
    """
    guilty: bool | None = False
    if _OVER_ITS_OWN_LIMIT.search(eviction.words):
        guilty = True if alone_in_a_clean_pod else None
    elif _NODE_IS_SHORT.search(eviction.words):
        guilty = None
    return Run(Outcome.EVICTED, describe(eviction), guilty=guilty)


def describe(eviction: Eviction) -> str:
    return f"Pod {eviction.pod_name} was evicted: {eviction.words.rstrip('.')}."
