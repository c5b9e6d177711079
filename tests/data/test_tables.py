import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sofake.core.errors import SofakeError
from sofake.core.text import from_spreadsheet_text, spreadsheet_text
from sofake.data.tables import read_number, read_table

CSV = 'id,label,score_real\né 1,real,0.75\n"a,b",tampered,0.5\n'
ROWS = [{"id": "é 1", "label": "real", "score_real": 0.75}, {"id": "a,b", "label": "tampered", "score_real": 0.5}]


def parquet():
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(ROWS), sink)
    return sink.getvalue().to_pybytes()


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["About these results"])
    sheet = book.create_sheet("Rows")
    for cells in (["Our results"], [], ["ID", "Label", "Score real"], *(row.values() for row in ROWS)):
        sheet.append(list(cells))
    book.save(file)
    return file.getvalue()


FORMS = {
    "excel": workbook(),
    "plain": CSV.encode(),
    "bom and crlf": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CSV.replace("\n", "\r").encode(),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 without a mark": CSV.encode("utf-16-le"),
    "windows": CSV.encode("cp1252"),
    "semicolons": "sep=;\nid;label;score_real\né 1;real;0,75\na,b;tampered;50%\n".encode(),
    "tabs": "ID\t Label \tScore Real\né 1\treal\t0.75\na,b\ttampered\t0.5".encode(),
    "title and gaps": ("Our results, May\n\n" + CSV.replace("75\n", "75\n,,\n\n")).encode(),
    "json": json.dumps(ROWS, indent=1).encode("utf-8-sig"),
    "json in an object": json.dumps({"predictions": ROWS}).encode(),
    "json lines": "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-16"),
    "parquet": parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(tmp_path, form):
    (tmp_path / "table").write_bytes(FORMS[form])
    assert [
        row | {"score_real": read_number(row["score_real"])} for row in read_table(tmp_path / "table", ["id"])
    ] == ROWS


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1251", "кот"),
        ("cp1251", "Москва зимой"),
        ("cp1252", "Müller_straße"),
        ("cp932", "東京の猫"),
    ],
)
def test_a_windows_code_page_is_read_as_its_own(tmp_path, encoding, name):
    (tmp_path / "table").write_text(f"path,label\n{name}.jpg,real\n", encoding=encoding)
    assert list(read_table(tmp_path / "table", ["path"])) == [{"path": f"{name}.jpg", "label": "real"}]


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "я"), ("cp1250", "Łódź"), ("cp1252", "é"), ("utf-8", "é")])
def test_a_guessed_code_page_is_never_silent(tmp_path, caplog, encoding, name):
    (tmp_path / "table").write_text(f"path,label\n{name}.jpg,real\n", encoding=encoding)
    list(read_table(tmp_path / "table", ["path"]))
    assert ("save the file as UTF-8" in caplog.text) == (encoding != "utf-8")


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=8), st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_is_never_taken_for_a_code_page(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode.jsonl"
    path.write_text(json.dumps({"id": f"a{text}.jpg"}, ensure_ascii=False), encoding=encoding)
    assert list(read_table(path, ["id"])) == [{"id": f"a{text}.jpg"}]


def test_an_accent_far_down_a_long_file_is_read(tmp_path):
    (tmp_path / "table").write_text("id,note\n" + f"1,{'x' * 1000}\n" * 300 + "é,y\n", encoding="utf-8")
    assert list(read_table(tmp_path / "table", ["id"]))[-1]["id"] == "é"


def test_a_comma_with_two_readings_is_asked_about():
    with pytest.raises(SofakeError, match=r"could be 1234 or 1\.234"):
        read_number("1,234")
    assert [read_number(text) for text in ("0,234", "1,23", "1234,567", "1.234")] == [0.234, 1.23, 1234.567, 1.234]
    assert read_number("1,234.5") == read_number("1.234,5") == 1234.5
    assert read_number("1,000", probability=True) == 1


@given(st.text("'-+=@ \ta"))
def test_what_is_escaped_for_a_spreadsheet_is_read_back(text):
    assert from_spreadsheet_text(spreadsheet_text(text)) == text
    assert not spreadsheet_text(text).lstrip().startswith(tuple("-+=@"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("```csv\nid,label\na,real\n```", "code fence"),
        ("PK\3\4 and no more", "not an Excel workbook"),
        ("name,kind\na,b\n", "no header that names any of: id"),
        ("id,score\na,0,5\n", "line 2 has more cells"),
        ("id,label,Label\na,b,c\n", "more than one column"),
        ('id,label\n"a,b\nc,d\n', "damaged"),
        ('{"id": 1}\n{"id": \n', "line 2 is not JSON"),
        pytest.param("[" * 100_000, "damaged", id="nested lists"),
        pytest.param('{"id":' * 100_000, "damaged", id="nested objects"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, text, message):
    (tmp_path / "table").write_text(text)
    with pytest.raises(SofakeError, match=message):
        list(read_table(tmp_path / "table", ["id"]))
