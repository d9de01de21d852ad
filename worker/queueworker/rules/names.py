"""What queues and jobs may be called."""

import re

from queueworker.errors import InvalidSetting

DEFAULT_QUEUE = "default"
_HOOK_SUFFIX = ":on_failure"
_QUEUE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}")


def check_queue(queue: str) -> str:
    if not isinstance(queue, str) or not _QUEUE.fullmatch(queue):
        raise InvalidSetting(
            f"{queue!r:.120} is not a queue name; "
            "use up to 100 letters, digits and _.:- and start with a letter or digit"
        )
    return queue


def check_job_name(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable() or is_hook(name):
        raise InvalidSetting(
            f"{name!r:.220} is not a job name; use 1 to 200 printable characters that do not end in {_HOOK_SUFFIX!r}"
        )
    return name


def hook_name(job_name: str) -> str:
    """A failure hook runs as a job of its own, under this name."""
    return job_name + _HOOK_SUFFIX


def is_hook(name: str) -> bool:
    return name.endswith(_HOOK_SUFFIX)
