"""How the doctor, the command line and the dashboard put things for people."""

from datetime import UTC, datetime

import msgspec

PAST_TENSE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}


def format_age(seconds: float) -> str:
    """Rounded to at most two units, such as "3h5m", which a duration flag accepts."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms" if seconds > 0 else "0s"
    if seconds < 10:
        return f"{seconds:.2g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (whole_seconds, "s")]
    while not parts[0][0]:
        del parts[0]
    return "".join(f"{number}{unit}" for number, unit in parts[:2] if number)


def relative(moment: datetime) -> str:
    seconds = round((moment - datetime.now(UTC)).total_seconds())
    return f"in {format_age(seconds)}" if seconds > 0 else f"{format_age(-seconds)} ago"


def indented(json: str, indent: int = 2) -> str:
    try:
        return msgspec.json.format(json, indent=indent)
    except (msgspec.DecodeError, RecursionError):  # PostgreSQL accepts more than msgspec does
        return json
