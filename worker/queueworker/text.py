"""Users' text on its way into the database or a log."""


def storable(text: str) -> str:
    """The text with NUL and lone surrogates escaped, which UTF-8 or PostgreSQL would refuse."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
