"""A user name and a home for a pod's jobs. Its UID is often in no /etc/passwd, and its root is read-only."""

import os
import pwd
import tempfile
from contextlib import suppress
from pathlib import Path

USER_NAME = "queueworker"


def provide_name_and_home() -> None:
    """Set USER, LOGNAME and HOME where they are missing. The pod's spec cannot: it would override the image's own."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = USER_NAME
    os.environ.setdefault("LOGNAME", os.environ.setdefault("USER", name))
    # For a UID that the image lacks, containerd sets HOME to /. CRI-O, as on OpenShift, sets it to the working
    # directory, and uses the UID as the name.
    home = Path(os.environ.get("HOME") or "/")
    is_made_up = home == Path("/") or (name == str(os.getuid()) and home == Path.cwd())
    if is_made_up or not _is_of_use(home):
        with suppress(FileNotFoundError):  # nothing at all is writable
            os.environ["HOME"] = tempfile.gettempdir()


def _is_of_use(home: Path) -> bool:
    """A read-only home stays if the image has put something there, such as a model or `pip install --user`."""
    with suppress(OSError):
        return os.access(home, os.W_OK) or any(
            not each.name.startswith((".bash", ".profile")) for each in home.iterdir()
        )
    return False
