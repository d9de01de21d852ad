"""What a search for jobs matches, as a regular expression that means the same in any locale of the database."""

import re
import unicodedata
from itertools import pairwise

from queueworker.errors import InvalidSetting

# How far into each job a search reads. A page searches thousands of jobs, and one job may have megabytes.
ARGS_CHARS = 1000
ERROR_CHARS = 400
LONGEST = 1000

_MARKS = set(":,{}[]")
_PIECES = re.compile(r"[][:,{}]|[^][:,{}\s]+")
# JSON is stored with or without spaces and shown indented, and people leave its quotes out.
_BESIDE_A_MARK = r'[\s"]*'
# So that `invoice 42` finds `"invoice":42`, `"invoice_id": "42"` and `invoice #42`.
_BETWEEN_WORDS = r"""(?:_id)?[\s"':,=#_([{]+"""


def search_pattern(search: str) -> str | None:
    """None for a blank search.

    The words must follow each other. A search also selects jobs to delete, and `customer 42` must not take every job
    that has a customer and a 42 somewhere.
    """
    if len(search) > LONGEST:
        raise InvalidSetting(f"the search has {len(search):,} characters, and the limit is {LONGEST:,}; shorten it")
    if not (pieces := _PIECES.findall(unicodedata.normalize("NFC", search))):
        return None
    gaps = [_BESIDE_A_MARK if _MARKS & set(pair) else _BETWEEN_WORDS for pair in pairwise(pieces)]
    return "".join(gap + "".join(map(_any_case, piece)) for gap, piece in zip(["", *gaps], pieces, strict=True))


def _any_case(character: str) -> str:
    """Spelled out, because in the C locale PostgreSQL knows the cases of ASCII letters only."""
    if character == "\\":
        return r"\\\\?"  # JSON doubles it
    cases = {character, character.lower(), character.upper(), character.upper().lower()}
    if "\N{GREEK CAPITAL LETTER SIGMA}" in cases:
        cases.add("\N{GREEK SMALL LETTER FINAL SIGMA}")
    forms = sorted(re.escape(form) for form in cases | {unicodedata.normalize("NFD", case) for case in cases})
    if len(forms) == 1:
        return forms[0]
    return f"[{''.join(forms)}]" if character.isascii() else f"(?:{'|'.join(forms)})"
