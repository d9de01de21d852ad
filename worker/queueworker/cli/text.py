"""Output that cannot steer a terminal, whatever a job's name, arguments or error hold."""

import re

import click

# Control characters, line separators, surrogates, and the marks that reverse the direction of text.
_BEYOND_ASCII = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_UNSAFE = re.compile(f"[\x00-\x1f{_BEYOND_ASCII}\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_ASCII}]")


def printable(text: str, *, lines: bool = False) -> str:
    r"""Spells out unsafe characters, so that an escape becomes \x1b. `lines` keeps line breaks and tabs."""
    kept = "\n\t" if lines else ""
    return _UNSAFE.sub(lambda match: match[0] if match[0] in kept else ascii(match[0])[1:-1], text)


def print_json(value: object, *, one_line: bool = False) -> None:
    import msgspec

    from queueworker.control.formats import indented

    text = indented(msgspec.json.encode(value).decode(), -1 if one_line else 2)
    click.echo(_UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text))
