"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(headings: Iterable[str], rows: Iterable[Iterable[object]], line_end: str = "\n") -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=line_end)
    writer.writerow(headings)
    writer.writerows(map(escaped, row) for row in rows)
    return text.getvalue()


def escaped(value: object) -> object:
    """A spreadsheet would run some texts as formulas."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
