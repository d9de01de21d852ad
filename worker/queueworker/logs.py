"""Log lines: readable on a terminal, JSON everywhere else."""

import logging
import sys
from datetime import UTC, datetime
from typing import Literal

import msgspec

from queueworker.text import storable

LogFormat = Literal["auto", "text", "json"]

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# Messages quote users' text, which must not be able to steer the terminal.
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        job = f"[{fields.get('job_name', 'job')} #{fields['job_id']}] " if "job_id" in fields else ""
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {job}{record.message}"

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record).translate(_ESCAPES).replace("\n", "\n    ")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": storable(record.getMessage()),
            **line,
        }
        if record.exc_info:
            line["exception"] = storable(record.exc_text or self.formatException(record.exc_info))
        return msgspec.json.encode(line, enc_hook=repr).decode()


def configure(level: str = "INFO", log_format: LogFormat = "auto") -> None:
    readable = sys.stderr.isatty() if log_format == "auto" else log_format == "text"
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if readable else JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
