"""A job's return value as JSON."""

from queueworker.rules.encoding import ENCODING_ERRORS, encode, first_flaw
from queueworker.text import storable

MAX_RESULT_BYTES = 1024 * 1024


def encode_result(value: object) -> tuple[str | None, str | None]:
    """Returns (JSON, None), or (None, why the value cannot be stored). The job has succeeded in both cases."""
    try:
        encoded = encode(value)
    except ENCODING_ERRORS as error:
        return None, storable(f"The return value cannot be stored as JSON: {error}")
    if len(encoded) > MAX_RESULT_BYTES:
        return None, f"The return value takes {len(encoded):,} bytes, and the limit is 1 MiB."
    if flaw := first_flaw(value, encoded, "result"):
        return None, storable(f"The return value cannot be stored: {flaw}")
    return encoded.decode(), None
