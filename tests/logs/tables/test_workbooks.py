"""A workbook is read as its user sees it, or refused with the line and the cause."""

import zipfile
from datetime import timedelta

import openpyxl
import pytest

import fqi_jax as fj

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("command")]

ROLES = {"state": "s", "action": "a", "reward": "r"}
ROWS = [["s", "a", "r", "note"], ["P", "x", 1.125], ["P", "y", 2], ["Q", "x", 4]]


def book_of(rows=ROWS, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    return book


def read(book, **options):
    book.save("log.xlsx")
    log = fj.read_log("log.xlsx", **ROLES | options)
    return log.states[0].texts().tolist(), (-log.cost).tolist()


SEEN = ["P", "P", "Q"], [1.125, 2, 4]


def test_a_merged_label_fills_its_rows_and_a_merged_reward_is_refused():
    book = book_of()
    book.active.merge_cells("A2:A3")
    assert read(book) == SEEN
    book.active.merge_cells("C3:C4")
    with pytest.raises(ValueError, match="'r' has merged cells"):
        read(book)


def test_a_stored_number_has_no_decimal_mark_to_misread():
    assert read(book_of(C3="2,0")) == read(book_of(), decimal=",") == SEEN


@pytest.mark.parametrize(
    ("value", "cause"), [("#N/A", "error #N/A"), ("#REF!", "error #REF!"), ("=A2", "no stored")]
)
def test_a_cell_with_no_value_is_refused_where_it_is_used(value, cause):
    with pytest.raises(ValueError, match=f"column 's', line 3: .*{cause}"):
        read(book_of(A3=value))
    assert read(book_of(D3=value)) == SEEN


def test_a_formula_gives_its_stored_value():
    book_of(C4="=2+2").save("draft.xlsx")
    with zipfile.ZipFile("draft.xlsx") as draft, zipfile.ZipFile("log.xlsx", "w") as saved:
        for name in draft.namelist():
            content = draft.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            saved.writestr(name, content.replace(b"<v></v>", b"<v>4</v>"))
    assert fj.read_log("log.xlsx", **ROLES).cost[-1] == -4


def test_the_visible_sheet_is_read_unless_another_is_named():
    book = book_of(C2=9)
    shown = book.create_sheet("Shown")
    for row in ROWS:
        shown.append(row)
    book.active = shown
    book["Sheet"].sheet_state = "hidden"
    assert read(book) == SEEN
    assert read(book, sheet="sheet")[1] == [9, 2, 4]
    with pytest.raises(ValueError, match="no sheet 'May': it has 'Sheet', 'Shown'"):
        read(book, sheet="May")
    book["Sheet"].sheet_state = "visible"
    with pytest.warns(fj.FitWarning, match="only 'Sheet' is read: choose with `sheet`"):
        read(book)


@pytest.mark.parametrize("place", ["XFD1048576", "A1048576", "XFD500"])
def test_a_far_cell_is_refused_before_the_sheet_is_laid_out(place):
    with pytest.raises(ValueError, match="delete the stray ones"):
        read(book_of(**{place: 1}))


def test_an_id_of_more_digits_than_a_sheet_keeps_is_refused():
    with pytest.raises(ValueError, match="line 3: .* has been rounded"):
        read(book_of(D2=1, D3=1234567890123450, D4=2), episode="note")


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ([*ROWS, [None, "Total", 7.13]], 5),
        ([*ROWS, ["Grand total:", 3, 7.125]], 5),
        ([*ROWS, [None, "Average", 2.375]], 5),
        ([*ROWS[:3], ["P", "P Total", 3.125], ROWS[3], ["Q", "Q Total", 4]], 4),
    ],
)
@pytest.mark.filterwarnings("ignore:column 'a' has numbers and words")
def test_rows_of_totals_are_refused(rows, line):
    with pytest.raises(ValueError, match=f"line {line} sums up other rows"):
        read(book_of(rows))


def test_an_action_called_total_is_read_and_a_sum_under_another_name_is_doubted():
    assert read(book_of(B2="total", B4="total")) == SEEN
    for last in (["Q", "Razem", 15.125], ["Q", "Total", 99]):
        with pytest.warns(fj.FitWarning, match="line 6 .* looks like a total"):
            read(book_of([*ROWS, ["Q", "y", 8], last]))


def test_subtotals_in_the_margin_are_refused():
    rows = [["P", 1, 1], ["P", 2, 2], ["P Total", 3, 3], ["Q", 1, 4], ["Total général", 4, 7]]
    with pytest.raises(ValueError, match="line 4 sums up"):
        read(book_of([ROWS[0], *rows]))
    assert len(read(book_of([ROWS[0], *rows], C4=5, B6=1, C6=1))[1]) == 5


def test_a_span_of_time_is_read_and_a_merged_weight_is_refused():
    book = book_of(D2=timedelta(hours=6), D3=timedelta(days=2), E1="e", E2=1, E3=1, E4=1)
    book.save("log.xlsx")
    log = fj.read_log("log.xlsx", **ROLES, episode="e", duration="note", duration_unit="days")
    assert log.duration.tolist() == [0.25, 2, 0]
    book.active.merge_cells("E2:E4")
    with pytest.raises(ValueError, match="'e' has merged cells"):
        read(book, weight="e")


def test_a_far_cell_is_refused_in_an_ods_sheet_too():
    def write(*rows):
        with zipfile.ZipFile("log.ods", "w") as file:
            file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            file.writestr("META-INF/manifest.xml", "<manifest/>")
            table = f'<table:table table:name="S">{"".join(rows)}</table:table>'
            file.writestr("content.xml", f'<d xmlns:office="o" xmlns:table="t">{table}</d>')

    def row(*texts, repeats=1, gap=1):
        cell = '<table:table-cell office:value-type="string" office:string-value="{}"/>'
        blank = f'<table:table-cell table:number-columns-repeated="{gap}"/>'
        cells = blank + "".join(map(cell.format, texts))
        return f'<table:table-row table:number-rows-repeated="{repeats}">{cells}</table:table-row>'

    rows = row("s", "a", "r"), row("P", "x", 2), row(repeats=10**6, gap=1000)
    write(*rows)
    assert fj.read_log("log.ods", **ROLES).cost.tolist() == [-2]
    write(*rows, row("stray", gap=25))
    with pytest.raises(ValueError, match="7 cells, but they reach line 1,000,003 and column 26"):
        fj.read_log("log.ods", **ROLES)
