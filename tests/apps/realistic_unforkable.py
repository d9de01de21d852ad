"""The realistic app with a thread of its own, so that job processes can share only its libraries."""

import threading

from tests.apps.realistic import app  # noqa: F401

threading.Thread(target=threading.Event().wait, daemon=True).start()
