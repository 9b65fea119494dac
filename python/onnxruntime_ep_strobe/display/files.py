"""A report's steps as CSV, and writing what the user asked for."""

import csv
import io
import json
from dataclasses import fields
from pathlib import Path

from ..analysis.steps import Step
from ..errors import StrobeError
from ..replacing import replacing


def _cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        return round(value, 6)
    # A spreadsheet runs a cell that starts like a formula, quoted or not.
    if isinstance(value, str) and (
        value.lstrip()[:1] in tuple("=+-@") or value[:1] in tuple("\t\r")
    ):
        return f"'{value}"
    return value


def steps_csv(steps: list[Step]) -> str:
    text, columns = io.StringIO(), [field.name for field in fields(Step)]
    # Quoting all text also keeps it whole where the separator is taken to be a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_cell(getattr(step, column)) for column in columns] for step in steps)
    return text.getvalue()


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(text, encoding, errors="backslashreplace", newline="")
    except OSError as error:
        raise StrobeError(f"cannot write {path}: {error.strerror}; choose another path") from error
