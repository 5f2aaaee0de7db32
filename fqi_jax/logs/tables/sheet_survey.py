"""A look at a workbook's XML before Calamine reads it, since that shows an error as a blank, and
allocates the whole area that the cells span."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from fqi_jax.logs.tables.text import check_expansion
from fqi_jax.logs.tables.thresholds import ALWAYS_SPANNED, SPARSENESS

Place = tuple[int, int]
"""A row and a column, from 0."""


class Unusable(str):
    """An error's text, or "" for a formula that was never worked out."""


def sheet_parts(name: str, path: Path) -> dict[str, str]:
    """Where each sheet of an .xlsx file lies in its archive. Other formats give none."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        expanded = sum(part.file_size for part in archive.infolist())
        check_expansion(name, path.stat().st_size, expanded, "save the log as CSV")
        if "content.xml" in archive.namelist():
            _check_ods(name, archive)
        if "xl/workbook.xml" not in archive.namelist():
            return {}
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    targets = {x.attrib["Id"]: posixpath.join("/xl", x.attrib["Target"])[1:] for x in links}
    return {
        sheet.attrib["name"]: targets[link]
        for sheet in sheets
        for key, link in sheet.items()
        if key.endswith("}id")
    }


def survey(name: str, path: Path, part: str) -> dict[Place, Unusable]:
    """The cells that have no value. A sheet that is nearly all empty space is refused."""
    unusable, count, lowest, widest = {}, 0, (0, 0), (0, 0)
    for place, flaw in filled_cells(path, part):
        count, lowest = count + 1, max(lowest, place)
        widest = place if place[1] > widest[1] else widest
        if flaw is not None:
            unusable[place] = flaw
    _check_span(name, count, lowest[0] + 1, widest[1] + 1)
    return unusable


def filled_cells(path: Path, part: str) -> Iterator[tuple[Place, Unusable | None]]:
    with zipfile.ZipFile(path) as archive, archive.open(part) as file:
        row = 0
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}row"):
                row, column = int(element.get("r", row + 1)), 0
                for cell in element:
                    line, column = _reference(cell.get("r")) or (row, column + 1)
                    if len(cell):
                        yield (line - 1, column - 1), _flaw(cell)
                element.clear()


def _reference(text: str | None) -> Place | None:
    """The row and column of "AB12", from 1."""
    if not (found := re.fullmatch(r"([A-Z]+)(\d+)", text or "")):
        return None
    return int(found[2]), sum(26**i * (ord(x) - 64) for i, x in enumerate(reversed(found[1])))


def _flaw(cell: ElementTree.Element) -> Unusable | None:
    if (kind := cell.get("t")) == "e":
        return Unusable(cell.findtext("{*}v") or "#VALUE!")
    if not cell[0].tag.endswith("}f"):
        return None
    value = cell.findtext("{*}v")
    return None if value or kind == "inlineStr" or (kind, value) == ("str", "") else Unusable()


def _check_span(name: str, cells: int, rows: int, columns: int) -> None:
    if rows * columns > max(ALWAYS_SPANNED, SPARSENESS * cells):
        raise ValueError(
            f"{name} has {cells:,} cells, but they reach line {rows:,} and column {columns:,}, "
            f"which is over the limit of {SPARSENESS} places for each: delete the stray ones"
        )


def _check_ods(name: str, archive: zipfile.ZipFile) -> None:
    """Every sheet, as all are loaded at once. A repeated cell counts once: it takes no bytes."""
    cells = row = lowest = widest = 0
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}table-row"):
                row, column = row + _repeats(element), 0
                for cell in element:
                    column += _repeats(cell)
                    if any(key.endswith(("}value-type", "}formula")) for key in cell.attrib):
                        cells, lowest, widest = cells + 1, row, max(widest, column)
                element.clear()
            elif element.tag.endswith("}table"):
                _check_span(name, cells, lowest, widest)
                cells = row = lowest = widest = 0


def _repeats(element: ElementTree.Element) -> int:
    return next((int(count) for key, count in element.items() if key.endswith("-repeated")), 1)
