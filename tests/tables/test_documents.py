import io
import pickle

import docx
import pytest
from fpdf import FPDF
from PIL import Image

from stepwell_sandbox.summary import summarize
from stepwell_sandbox.tables import TableError

ROWS = [["region", "units", "price"], ["New York", "1,200", "$2.50"], ["Oslo", "35", "$10.00"], ["Rome", "7", "$1.25"]]
EXPECTED = {"region": ["New York", "Oslo", "Rome"], "units": [1200, 35, 7], "price": [2.5, 10, 1.25]}
SENTENCE = "Sales rose, as planned, in 2024."


def html(rows=ROWS):
    cells = "".join("<tr>" + "".join(f"<td>{cell}" for cell in row) for row in rows)
    return f"<html><script>hidden()</script><h1>Report</h1><p>{SENTENCE}<table>{cells}</table>"


def markdown():
    head, *body = (f"| {' | '.join(row)} |\n" for row in ROWS)
    return f"# Report\n\n{SENTENCE}\n\n{head}|---|--:|--:|\n{''.join(body)}"


def word():
    file, saved = docx.Document(), io.BytesIO()
    file.add_heading("Report")
    file.add_paragraph(SENTENCE)
    for row, cells in zip(file.add_table(4, 3).rows, ROWS, strict=True):
        for cell, text in zip(row.cells, cells, strict=True):
            cell.text = text
    file.save(saved)
    return saved.getvalue()


def pdf(*pages, borders="ALL", password=None):
    file = FPDF()
    file.set_font("helvetica")
    for content in pages:
        file.add_page()
        if isinstance(content, str):
            file.multi_cell(0, text=content)
        elif isinstance(content, list):
            with file.table(content, borders_layout=borders):
                pass
        else:
            file.image(content, w=100)
    if password:
        file.set_encryption(password, password)
    return bytes(file.output())


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("r.html", html),
        ("r.md", markdown),
        ("r.docx", word),
        ("r.pdf", lambda: pdf(f"Report\n{SENTENCE}", ROWS)),
        ("unruled.pdf", lambda: pdf(f"Report\n{SENTENCE}", ROWS, borders="HORIZONTAL_LINES")),
    ],
)
def test_a_document_is_text_with_its_tables_as_frames(load, name, make):
    document, _ = load(make(), name)
    assert isinstance(document, str) and "Report" in document and SENTENCE in document.pages[0]
    assert "Oslo" in document and "hidden" not in document
    assert [table.to_dict("list") for table in pickle.loads(pickle.dumps(document)).tables] == [EXPECTED]
    assert load(name=name, sheet=0)[0].to_dict("list") == EXPECTED
    assert "'units' int64" in summarize(document)["shape"] and "Oslo" not in summarize(document)["shape"]


@pytest.mark.parametrize("name", ["notes.md", "notes.txt"])
def test_notes_arrive_as_written(load, name):
    text = f"{SENTENCE}\nCosts fell, a little, in the second half.\n\n- call Ann, then Bo\n"
    assert load(text, name) == (text, "")


@pytest.mark.parametrize(
    "content", ["k\tv\na\t1\n", "k,v\nIt went well in the end.,1\nIt went badly from the start.,2\n"]
)
def test_a_table_in_a_txt_file_is_a_frame(load, content):
    assert list(load(content, "t.txt")[0]) == ["k", "v"]


def test_a_pdf_has_pages_and_a_table_goes_on_across_them(load):
    rows = [["item", "n"], *([f"part {n} b", str(n * n)] for n in range(1, 41))]
    document, told = load(pdf("First page", rows, Image.new("L", (9, 9))), "r.pdf")
    assert len(document.pages) == 4 and document.pages[0] == "First page" and "part 40 b" in document.pages[2]
    (table,) = document.tables
    assert (len(table), table.attrs) == (40, {"page": 2})
    assert "no text on 1 page (4)" in told


def test_the_mark_of_a_footnote_is_no_digit_of_a_number(load):
    file = FPDF()
    file.add_page()
    for row, (name, value) in enumerate([("item", "cost"), ("nut", "2.08"), ("pin", "3.15")]):
        file.set_font("helvetica", size=12)
        file.text(20, 20 + 6 * row, name)
        file.text(60, 20 + 6 * row, value)
    end = 60 + file.get_string_width(value)
    file.set_font_size(7)
    file.text(end, 30, "4")
    document, told = load(bytes(file.output()), "r.pdf")
    assert document.tables[0]["cost"].tolist() == [2.08, 3.15] and "footnotes" in told


def test_spanning_cells_repeat_labels_but_not_amounts(load):
    page = """<table><tr><th>year<th>item<th>fee
        <tr><td rowspan=2>2024<td>nut<td rowspan=2>5<sup><a href=#n>1</a></sup><tr><td>pin</table>"""
    (table,) = load(page, "p.html")[0].tables
    assert table.fillna(0).to_dict("list") == {"year": [2024, 2024], "item": ["nut", "pin"], "fee": [5, 0]}


def test_a_web_page_saved_as_a_spreadsheet_is_its_table(load):
    assert load(html(), "export.xls")[0].to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("scan.pdf", lambda: pdf(Image.new("L", (9, 9))), "scan.*OCR"),
        ("locked.pdf", lambda: pdf("Text", password="x"), "password"),
        ("cut.pdf", lambda: pdf("Text")[:200], "cut short"),
        ("old.doc", lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "old Word file.*docx"),
        ("app.html", lambda: "<html><script>draw()</script>", "no text"),
        ("long.html", lambda: "<p>" + "x" * (31 << 20), "30 MB"),
    ],
)
def test_a_document_that_cannot_be_read_names_the_cause(load, name, make, cause):
    with pytest.raises(TableError, match=cause):
        load(make(), name)


@pytest.mark.slow
def test_documents_load_in_a_session_and_survive_a_resume(new_session, tmp_path):
    files = {"report.pdf": pdf(SENTENCE, ROWS), "memo.docx": word(), "notes.md": markdown().encode()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    first = new_session(data=[tmp_path / name for name in files])
    first.close()
    session = new_session(resume=first.id)
    cell = session.run("[int(d.tables[0].units.sum()) for d in (report, memo, notes)], report.pages[0]")
    assert cell.value == repr(([1242] * 3, SENTENCE))
    assert session.get("notes") == markdown()
