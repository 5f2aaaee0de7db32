"""A workbook's sheet as the user sees it."""

import functools
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.tables import columns
from fqi_jax.logs.tables.labels import name_key
from fqi_jax.logs.tables.sheet_survey import Place, Unusable, filled_cells, sheet_parts, survey
from fqi_jax.logs.tables.table import Part, Request, check_size
from fqi_jax.logs.tables.thresholds import EXACT_DIGITS, HEAD_LINES


def open_workbook(name: str, path: Path, request: Request, notes: list[Diagnostic]) -> Part:
    """The sheet that is named, or else the first visible one that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

    try:
        parts = sheet_parts(name, path)
        with CalamineWorkbook.from_path(str(path)) as book:
            title = _chosen(name, path, book, parts, request.sheet, notes)
            unusable = survey(name, path, parts[title]) if title in parts else {}
            try:
                sheet = book.get_sheet_by_name(title, load_merged_cells=True)
                merges = sheet.merged_cell_ranges or []
            except MergedCellsNotSupported:  # in an .ods file
                sheet, merges = book.get_sheet_by_name(title, load_merged_cells=False), []
            check_size(name, sheet.height, sheet.width)
            rows = sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError) as x:
        raise ValueError(f"{name} cannot be read as a workbook: {x}") from None
    part = _tabulated(name, _grid(rows, unusable), merges, request)
    wanted = (at for at, x in enumerate(part.names) if request.header([[x]])[1])
    if title not in parts:
        part_rows = part.without_blank_rows()
        gaps = [part.names[at] for at in wanted if columns.blanks(part_rows.at(at)).any()]
        notes += [doubt("sheet-blanks", name, column=x) for x in gaps[:1]]
    return part


def _chosen(
    name: str, path: Path, book: Any, parts: dict[str, str], sheet: str | None,
    notes: list[Diagnostic],
) -> str:  # fmt: skip
    from python_calamine import SheetVisibleEnum

    if sheet is not None:
        for title in sorted(book.sheet_names, key=lambda x: x != sheet):
            if title.strip().casefold() == str(sheet).strip().casefold():
                return title
        listed = ", ".join(map(repr, book.sheet_names))
        raise ValueError(f"{name} has no sheet {sheet!r}: it has {listed}")

    def is_filled(title: str) -> bool:
        if title in parts:
            return any(True for _ in filled_cells(path, parts[title]))
        return book.get_sheet_by_name(title, load_merged_cells=False).height > 0

    shown = [x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible]
    if not (filled := list(filter(is_filled, shown))):
        hidden = ", but for hidden sheets: name one with `sheet`"
        raise ValueError(f"{name} is empty{hidden if len(shown) < len(book.sheet_names) else ''}")
    if len(filled) > 1:
        notes.append(doubt("several-sheets", name, repr(filled[0]), count=len(filled)))
    return filled[0]


def _grid(rows: list[list[Any]], unusable: dict[Place, Unusable]) -> np.ndarray:
    """A blank is None. A whole number is an integer while it can be exact, and after that text
    which shows that it was rounded."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, float) and cell.is_integer():
            return int(cell) if abs(cell) < 10**EXACT_DIGITS else str(cell)
        return None if cell == "" else cell

    ends = [(len(rows), len(rows[0]) if rows else 0), *((y + 1, x + 1) for y, x in unusable)]
    grid = np.full(np.max(ends, 0), None)
    for at, row in enumerate(rows):
        grid[at, : len(row)] = list(map(plain, row))
    for place, cell in unusable.items():
        grid[place] = cell
    return grid


def _tabulated(
    name: str, grid: np.ndarray, merges: list[tuple[Place, Place]], request: Request
) -> Part:
    filled = np.flatnonzero([any(columns.text_of(x).strip() for x in row) for row in grid])
    if not len(filled):
        raise ValueError(f"{name} is empty")
    top = [list(map(columns.text_of, row)) for row in grid[filled[:HEAD_LINES]]]
    at, merged = request.header(top)[0], set[str]()
    header, rows = top[at], np.arange(filled[at] + 1, filled[-1] + 1)
    for (first, left), (last, right) in merges:
        if filled[at] < first < len(grid) and left < grid.shape[1]:
            grid[first : last + 1, left : right + 1] = grid[first, left]
            merged.update(map(name_key, header[left : right + 1] if last > first else ()))
    kept = rows if request.blank_rows else filled[at + 1 :]

    def read(place: int) -> columns.Column:
        cells = grid[kept, place].tolist()
        for row, cell in enumerate(cells if request.header([[header[place]]])[1] else ()):
            if isinstance(cell, Unusable):
                cause = f"the cell shows the error {cell}: correct it, or clear it"
                unsaved = "the formula has no stored value: open the workbook, and save it again"
                where = f"{name}: column {header[place]!r}, line {kept[row] + 1}"
                raise ValueError(f"{where}: {cause if cell else unsaved}")
        return columns.of_objects(cells)

    lazy: list[Any] = [functools.cache(functools.partial(read, x)) for x in range(len(header))]
    empty = len(rows) - len(kept)
    return Part(name, header, lazy, len(kept), kept + 1, "line", empty, merged=frozenset(merged))
