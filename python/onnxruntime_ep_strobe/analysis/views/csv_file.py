"""A report's steps as CSV."""

import csv
import io
import json
from dataclasses import fields

from ..steps import Step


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
