"""An Excel workbook's sheets as CSV, so that they are read as their exports are."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from femtowatch.feeds.storage.byte_streams import Unreadable

MARK = "[Content_Types].xml"  # a member by which a zip archive is a workbook


def sheets(content: Any) -> Iterator[tuple[str, bytes]]:
    """The name and text of each sheet that is not empty. A row's number is its line's."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(content)
        for name in workbook.sheet_names:
            if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=False)).height:
                text = io.StringIO()
                csv.writer(text).writerows(map(_text, row) for row in sheet.iter_rows())
                yield name, text.getvalue().encode("utf-8-sig")
    except CalamineError as error:
        raise Unreadable(f"a workbook that cannot be read: {error}") from None


def _text(value: Any) -> Any:
    """A workbook holds every number as a float, ids too."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
