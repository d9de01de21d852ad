"""Why a pod does not work, from its status."""

import re
from collections.abc import Iterator

from queueworker.rules import flight_record
from queueworker_operator.pool import WORKER_CONTAINER, Manifest, Pool, Problem
from queueworker_operator.rules.deaths import is_death_by_jobs
from queueworker_operator.rules.pods import last_ending, worker_status

IMAGE_TROUBLE = {"ErrImagePull", "ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName"}
CONTAINER_TROUBLE = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}

# A worker that cannot start leaves the end of its log as its termination message. The app writes to that log too, and
# may have printed a password, so nothing is taken from it but the names of modules and exception classes.
FAILED_IMPORT = re.compile(r"^Error: (cannot import |[\w.]+:\w+ (does not exist|is a ))|, in <module>$", re.MULTILINE)
MISSING_MODULE = re.compile(r"(?:there is no module|No module named) '([\w.]{1,200})'")
MISSING_APP = re.compile(r"^Error: [\w.]+:\w+ (does not exist|is a )", re.MULTILINE)
RAISED = re.compile(r"^  .*\n([A-Za-z_][\w.]{0,200}): ", re.MULTILINE)  # The line after a traceback's frames.
# The worker logs the first if only its child was killed. The container runtime logs the second if nothing could start.
STARVED = re.compile(r"it may have run out of memory|container init was OOM-killed")


def pod_problems(pool: Pool, pod: Manifest) -> Iterator[Problem]:
    name = pod["metadata"]["name"]
    for condition in pod.get("status", {}).get("conditions", []):
        if condition.get("reason") == "Unschedulable":
            yield Problem("Unschedulable", f"Pod {name} fits on no node: {condition.get('message')}")
    status = pod.get("status", {})
    for container in *status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()):
        if container["name"] != WORKER_CONTAINER:  # first, because the worker may be waiting for it
            yield from _companion_problems(pool, name, container)
    worker = worker_status(pod)
    waiting = worker.get("state", {}).get("waiting", {})
    reason, message = waiting.get("reason"), waiting.get("message")
    if reason in IMAGE_TROUBLE:
        yield Problem("ImageUnavailable", f"Pod {name} cannot get image {worker['image']}; check spec.image: {message}")
    elif reason in CONTAINER_TROUBLE:
        yield Problem("WorkerFailing", f"Pod {name} cannot start: {message}")
    elif (ended := last_ending(worker)) and not worker.get("ready"):
        yield _explain_ending(pool, pod, ended)


def _companion_problems(pool: Pool, pod_name: str, container: Manifest) -> Iterator[Problem]:
    """Problems of an init container or a sidecar. They omit its termination message, which may hold a password."""
    which, state = f"Container {container['name']} of pod {pod_name}", container.get("state", {})
    waiting = state.get("waiting", {})
    ended = last_ending(container)
    has_completed = state.get("terminated", {}).get("exitCode") == 0
    if waiting.get("reason") in IMAGE_TROUBLE:
        yield Problem("ImageUnavailable", f"{which} cannot get image {container['image']}: {waiting.get('message')}")
    elif waiting.get("reason") in CONTAINER_TROUBLE:
        yield Problem("ContainerFailing", f"{which} cannot start: {waiting.get('message')}")
    elif ended and not (container.get("ready") or has_completed):
        is_oom = ended.get("reason") == "OOMKilled"
        advice = "Raise its memory limit in spec.template." if is_oom else _see_log(pool, pod_name, container)
        yield Problem(
            "ContainerFailing", f"{which} ended with code {ended['exitCode']} ({ended.get('reason')}). {advice}"
        )


def _explain_ending(pool: Pool, pod: Manifest, ended: Manifest) -> Problem:
    name, last_words = pod["metadata"]["name"], ended.get("message", "")
    see_log = _see_log(pool, name, worker_status(pod))
    had_started = flight_record.parse(last_words) is not None

    if is_death_by_jobs(pod):
        return Problem("OutOfMemory", f"Jobs took pod {name} over its memory limit, and its worker is starting again.")
    if not had_started and (ended.get("reason") == "OOMKilled" or STARVED.search(last_words)):
        return Problem(
            "MemoryTooSmall",
            f"The worker in pod {name} ran out of memory before it could take a job. "
            f"Raise spec.memory, which is {pool.spec.memory}, or lower spec.concurrency.",
        )
    if ended.get("reason") == "StartError":
        return Problem("WorkerFailing", f"Pod {name} cannot start; is queueworker on its image's PATH? {last_words}")
    if not had_started and FAILED_IMPORT.search(last_words):
        return Problem("ImportFailed", f"Pod {name} cannot import {pool.spec.app}: {_cause(last_words)}. {see_log}")
    return Problem(
        "WorkerFailing",
        f"The worker in pod {name} ended with code {ended['exitCode']} ({ended.get('reason')}). {see_log}",
    )


def _see_log(pool: Pool, pod_name: str, container: Manifest) -> str:
    which = "" if container["name"] == WORKER_CONTAINER else f" -c {container['name']}"
    previous = " --previous" if "running" in container.get("state", {}) else ""
    return f"To see why: kubectl -n {pool.metadata.namespace} logs {pod_name}{which}{previous}"


def _cause(log: str) -> str:
    if modules := MISSING_MODULE.findall(log):
        return f"there is no module {modules[-1]}"
    if MISSING_APP.search(log):
        return "the module has no App of that name"
    if exceptions := RAISED.findall(log):
        return f"it raised {exceptions[-1]}"
    return "the import failed"
