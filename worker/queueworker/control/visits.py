"""What the replicas of a dashboard share, so that a form acts once and signing out holds everywhere."""

from queueworker.storage.connections.pool import Pool
from queueworker.storage.people import visits


class Visits:
    def __init__(self, pool: Pool) -> None:
        self._call = pool.call

    def claim_form(self, token: str) -> bool:
        """True for the first caller only, who then acts and calls `answer_form`."""
        return self._call(visits.claim_form, token)

    def answer_form(self, token: str, answer: str) -> None:
        self._call(visits.answer_form, token, answer)

    def form_answer(self, token: str) -> tuple[str, float] | None:
        """With its age in seconds. None until the form has been answered."""
        return self._call(visits.form_answer, token)

    def end_session(self, session_id: str, expiry: int) -> None:
        self._call(visits.end_session, session_id, expiry)

    def has_ended(self, session_id: str) -> bool:
        return self._call(visits.has_ended, session_id)
