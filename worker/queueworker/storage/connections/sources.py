"""Where a connection string comes from: a fixed string, or a function or a file that is read at each connect."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from queueworker.errors import InvalidSetting

Dsn = str | Callable[[], str]

_LARGEST_FILE = 64 * 1024


class NoDsn(InvalidSetting):
    """The file or the function gave no connection string. The next try may work."""


@dataclass(frozen=True)
class DsnFile:
    path: Path

    @classmethod
    def at(cls, path: str) -> "DsnFile":
        """Symbolic links are not resolved here, because Kubernetes updates a mounted Secret by changing a link."""
        return cls(Path(path).absolute())

    def __call__(self) -> str:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                text = file.read(_LARGEST_FILE + 1).strip()
        except OSError as error:
            # A connection string given in place of a path must not be shown.
            if set(str(self.path)) & set("@="):
                raise NoDsn(f"cannot read the DSN file: {error.strerror}; give the path of a file") from None
            raise NoDsn(f"cannot read the DSN file {self.path}: {error.strerror}") from None
        except UnicodeError:
            raise NoDsn(f"the DSN file {self.path} is not in UTF-8") from None
        if not text:
            raise NoDsn(f"the DSN file {self.path} is empty")
        if len(text) > _LARGEST_FILE or ("://" in text and "\n" in text):
            raise NoDsn(f"the DSN file {self.path} must hold one connection string and nothing else")
        return text


def current_dsn(dsn: Dsn) -> str:
    if isinstance(dsn, str):
        return dsn
    try:
        text: object = dsn()
    except NoDsn:
        raise
    except (Exception, SystemExit) as error:
        # The exception may quote a password, so show neither its message nor itself as the cause.
        frames = traceback.extract_tb(error.__traceback__)
        frame = frames[min(1, len(frames) - 1)]
        raise NoDsn(f"the dsn function raised {type(error).__name__} at {frame.filename}:{frame.lineno}") from None
    if not isinstance(text, str):
        raise NoDsn(f"the dsn function returned a {type(text).__name__}; it must return a connection string")
    return text
