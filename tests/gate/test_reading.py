"""A table gives the same rows however it was saved, or a message with the cause and the setting."""

import bz2
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.gate import between
from sweepyard.data import readers, tables

CLEAN = "id,city,pH\n1,Köln,3.5\n2,Oslo,\n3,Malmö,12.25\n"
ROWS = [
    {"id": 1, "city": "Köln", "pH": 3.5},
    {"id": 2, "city": "Oslo", "pH": None},
    {"id": 3, "city": "Malmö", "pH": 12.25},
]
SEMICOLONS = CLEAN.replace(",", ";")
BODY = CLEAN.partition("\n")[2]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


# Files, settings, and what the warning about plain readers says.
FORMS = {
    "clean": (CLEAN, {}, None),
    "no last line end": (CLEAN.rstrip(), {}, None),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}, None),
    "cr": (CLEAN.replace("\n", "\r"), {}, None),
    "quoted": ('"id","city","pH"\n"1","Köln","3.5"\n"2","Oslo",""\n3,Malmö,12.25\n', {}, None),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n\n") + "  \n", {}, None),
    "usual mark": (CLEAN.replace("Oslo,", "Oslo,N/A"), {}, None),
    "semicolons": (SEMICOLONS, {}, "sep=';'"),
    "tabs": ({"a.tsv": CLEAN.replace(",", "\t")}, {}, "tabs"),
    "declared spaces": (
        CLEAN.replace("Oslo,", "Oslo,NA").replace(",", " "),
        {"delimiter": " "},
        "spaces",
    ),
    "decimal commas": (SEMICOLONS.replace(".", ","), {}, "decimal=','"),
    "quoted decimal commas": (
        CLEAN.replace("3.5", '"3,5"').replace("12.25", '"12,25"'),
        {},
        "decimal=','",
    ),
    "bom": (CLEAN.encode("utf-8-sig"), {}, "BOM"),
    "utf-16": (CLEAN.encode("utf-16"), {}, "UTF-16"),
    "utf-16 without bom": (CLEAN.encode("utf-16-be"), {}, "UTF-16-BE"),
    "windows-1252": (CLEAN.encode("cp1252"), {}, "Windows-1252"),
    "declared encoding": (CLEAN.encode("cp850"), {"encoding": "cp850"}, "cp850"),
    "spaces": (CLEAN.replace(",", ", "), {}, "skipinitialspace"),
    "spaces and quotes": (CLEAN.replace("Köln", ' "Köln"'), {}, "skipinitialspace"),
    "rows of separators": (CLEAN + ",,\n,,\n", {}, "only separators"),
    "separators at line ends": (CLEAN.replace("\n", ",\n"), {}, "end in a separator"),
    "separators at row ends": ("id,city,pH\n" + BODY.replace("\n", ",\n"), {}, "end in a sep"),
    "title": ("Wines, by city\n\n" + CLEAN, {}, "skiprows=2"),
    "padded title": ("Wines;;\n;;\n" + SEMICOLONS, {}, "skiprows=2"),
    "title like a header": ("a,b,c\n" + CLEAN, {"header_line": 2}, "skiprows=1"),
    "excel's hint": ("sep=;\n" + SEMICOLONS, {}, "skiprows=1"),
    "no header": (BODY, {"columns": ["id", "city", "pH"]}, "header=None"),
    "columns and header": (CLEAN, {"columns": ["id", "city", "pH"]}, None),
    "own mark": (CLEAN.replace("Oslo,", "Oslo,?"), {"missing_values": ["?"]}, "na_values"),
    "number as mark": (CLEAN.replace("Oslo,", "Oslo,-9.0"), {"missing_values": [-9]}, "na_values"),
    "gzip": ({"a.csv.gz": gzip.compress(CLEAN.encode())}, {}, None),
    "gzip in disguise": (gzip.compress(CLEAN.encode()), {}, "compression"),
    "nameless": ({"part-0": CLEAN, "_SUCCESS": ""}, {"content_type": "text/csv"}, None),
    "jsonl": ({"a.jsonl": JSONL + "\n"}, {}, None),
    "jsonl, key left out": ({"a.jsonl": JSONL.replace(', "pH": null', "")}, {}, None),
    "jsonl, zipped utf-16": ({"a.jsonl.gz": gzip.compress(JSONL.encode("utf-16"))}, {}, None),
    "parquet": ({"a.parquet": parquet(ROWS)}, {}, None),
    "parquet, as pandas' manual names it": ({"a.parquet.gzip": parquet(ROWS)}, {}, None),
    "parquet, mark": (
        {"a.parquet": parquet([row | {"pH": row["pH"] or -9.0} for row in ROWS])},
        {"missing_values": [-9]},
        None,
    ),
    "many files": (
        {
            "1.csv": "id;city;pH\n1;Köln;3,5\n",
            "2/x.jsonl": json.dumps(ROWS[1]),
            "3.parquet": parquet(ROWS[2:]),
        },
        {},
        "1.csv",
    ),
}


@pytest.mark.parametrize("piece_bytes", [1, readers.PIECE_BYTES])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_rows(project, monkeypatch, form, piece_bytes):
    monkeypatch.setattr(readers, "PIECE_BYTES", piece_bytes)
    files, settings, warning = FORMS[form]
    validation = project.channel(files, **settings).validate()
    verdict = validation.channels["train"]
    assert (verdict.passed, verdict.rows, verdict.columns) == (True, 3, ["id", "city", "pH"])
    assert project.rows() == ROWS
    assert [warning in text for text in validation.warnings] == [True] * bool(warning)


REFUSED = {
    "short row": (CLEAN + "4,Rome\n", "line 5 has 2 fields and the header has 3"),
    "long row": (CLEAN + "4,Rome,1,5\n", "line 5 has 4 fields"),
    "header too short": ("id,pH\n1,2,3\n4,5,6\n", "line 2 has 3 fields and the header has 2"),
    "open quote": ('id,note\n1,a\n2,"b\n3,c\n', "quote on line 3"),
    "two delimiters": ("a,b;c\nx,y;z\n", "Set `delimiter`"),
    "repeated name": ("a,a\n1,2\n", "'a' twice"),
    "mixed encodings": (CLEAN.encode() + "4,Köln,1\n".encode("cp1252"), "line 5 is not utf-8"),
    "workbook": (b"PK\x03\x04\x14\x00", "Save a workbook as CSV"),
    "cut gzip": ({"a.csv.gz": gzip.compress(CLEAN.encode())[:-9]}, "gzip data is damaged"),
    "bzip2": ({"a.csv.bz2": bz2.compress(CLEAN.encode())}, "only gzip"),
    "one column or two": ("pH\n3,5\n4\n2,25\n", "Set `decimal`"),
    "cut parquet": ({"a.parquet": parquet(ROWS)[:-9]}, "not a sound Parquet"),
    "bad json": ({"a.jsonl": JSONL + '{"id": \n'}, "line 4 is not one JSON object"),
    "json array": ({"a.jsonl": json.dumps(ROWS)}, "line 1 is not one JSON object"),
    "only a header": ("id,pH\n", "no rows"),
    "nothing": ("", "no rows"),
    "empty parquet": ({"a.parquet": parquet([])}, "no rows"),
    "no header": (BODY, "Name the columns with `columns`"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_broken_or_ambiguous_file_is_named_with_the_cause(project, case):
    files, message = REFUSED[case]
    validation = project.channel(files, expectations=[between("pH", 0, 14)]).validate()
    assert not validation.passed
    assert validation.explain().startswith("train: a.")
    assert message in validation.explain()


@pytest.mark.parametrize(
    ("text", "settings", "values"),
    [
        ("x;y\n1,234;a\n", {}, ["1,234"]),
        ("x;y\n1,234;a\n", {"decimal": ","}, [1.234]),
        ("x;y\n1,234;a\n", {"decimal": "."}, [1234.0]),
        ("x;y\n1,234;0,5\n", {}, [1.234]),
        ("x;y\n1,234;0.5\n", {}, [1234.0]),
        ("x;y\n1.234;a\n", {}, [1.234]),
        ("x;y\n1.234;0,5\n", {}, [1234.0]),
        ("x;y\n1.234,5;a\n1\xa0000;b\n", {}, [1234.5, 1000.0]),
        ('x,y\n1.234,"1,2"\n', {}, [1.234]),
        ("x\n1,5\n2,25\n", {"decimal": ","}, [1.5, 2.25]),
        ("x,y\n+1,a\n-2,b\n", {}, [1, -2]),
        ("x,y\n1e3,a\ninf,b\n", {}, [1000.0, float("inf")]),
        ("x,y\n0x10,a\n", {}, ["0x10"]),
        ("x,y\n12345678901234567890123,a\n", {}, ["12345678901234567890123"]),
        ("x,y\nTrue,a\nfalse,b\n", {}, [True, False]),
        ("x,2019,2020\na,1,2\n", {"header_line": 1}, ["a"]),
    ],
)
def test_numbers_follow_the_file_or_the_setting(project, text, settings, values):
    assert [row["x"] for row in project.channel(text, **settings).rows()] == values


def test_a_table_without_header_or_suite_keeps_its_first_row(project):
    validation = project.channel({"a.csv": "1,2.5\n0,3\n", "b.csv": "1,7\n"}).validate()
    assert validation.passed
    assert validation.channels["train"].rows == 3
    assert "if there is one, set `header_line`" in validation.warnings[0]


def test_a_suite_that_names_columns_by_position_makes_no_row_a_header(project):
    validation = project.channel("1,9\n0,3\n", expectations=[between("1", 0, 5)]).validate()
    assert "a.csv line 1: 1=9" in validation.explain()


def test_a_late_value_decides_type_and_encoding(project, monkeypatch):
    monkeypatch.setattr(readers, "PIECE_BYTES", 200)
    monkeypatch.setattr(tables, "_SAMPLE_CHARS", 200)
    text = "a,b,c\n" + "1,1,x\n" * 500 + "1.5,two,é\n"
    rows = project.channel(text.encode("cp1252")).rows()
    assert (rows[0], rows[-1]) == ({"a": 1.0, "b": "1", "c": "x"}, {"a": 1.5, "b": "two", "c": "é"})
    assert "Windows-1252" in project.validate().warnings[-1]


@pytest.mark.parametrize("piece_bytes", [1, 9, 1000])
def test_rows_keep_their_line_numbers(project, monkeypatch, piece_bytes):
    monkeypatch.setattr(readers, "PIECE_BYTES", piece_bytes)
    table = project.channel('Title\nid,note\n1,"two\nlines"\n\n2,x\n,\n3,y\n').table()
    assert [table.row(i).place for i in range(3)] == [f"a.csv line {n}" for n in (3, 6, 8)]
    assert table.row(0).values == {"id": "1", "note": "two\nlines"}


@pytest.mark.parametrize("stray", ["#DIV/0!", "\u22123.5", "Total", "pH"])
def test_a_stray_word_among_numbers_is_pointed_out(project, stray):
    (warning,) = project.channel(f"pH,kind\n3,a\n4,7\n{stray},b\n5,c\n").validate().warnings
    assert f"make 'pH' text, such as {stray!r} in a.csv line 4" in warning
