"""Which files are tables, and how each is laid out. Needs only the standard library."""

import csv
import io
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from gzip import BadGzipFile
from pathlib import PurePosixPath
from typing import IO, Any, Literal, NamedTuple

from sweepyard.data.text import MAX_LINE_CHARS, Text, Unreadable, is_gzip, peek
from sweepyard.spec.data import CSV_SETTINGS, Dataset

Kind = Literal["csv", "jsonl", "parquet"]

#: What pandas reads as a missing value.
MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None", "<NA>"}
    | {"#NA", "#N/A", "#N/A N/A", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
_SUFFIXES: dict[str, Kind] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_CONTENT_TYPES: dict[str, Kind] = {
    "csv": "csv",
    "tab-separated": "csv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
}
_NOTES = re.compile(r"\..*|_SUCCESS|_(common_)?metadata|(README|LICENSE)(\.\w+)?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_PACKED = re.compile(rb"BZh[1-9]1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd")  # bzip2, xz, Zstandard
_SAMPLE_CHARS = 64 << 10
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Layout:
    kind: Kind
    gzip: bool = False
    encoding: str = "utf-8"  # Python's name; a BOM makes it utf-8-sig, utf-16 or utf-32
    delimiter: str = ","
    columns: tuple[str, ...] = ()  # of a CSV file; "0", "1"... where nothing names them
    has_header: bool = False
    has_title: bool = False
    head_lines: int = 0  # lines above the first row of data: title, blank lines and header


class _Record(NamedTuple):
    cells: list[str]
    first_line: int
    last_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def kind_of(name: str, dataset: Dataset) -> Kind | None:
    """What the settings or the file's name say that it is; None if not a table."""
    path = PurePosixPath(name)
    if dataset.format == "files" or is_note(name):
        return None
    if dataset.format:
        return dataset.format
    suffix = PurePosixPath(re.sub(r"\.(gz|gzip)$", "", path.name.lower())).suffix
    return _SUFFIXES.get(suffix)


def is_note(name: str) -> bool:
    """Whether this is one of the files that tools and people leave beside data."""
    return bool(_NOTES.fullmatch(PurePosixPath(name).name))


def table_kinds(names: Sequence[str], dataset: Dataset) -> dict[str, Kind]:
    """The files that make up a channel's table. Empty if the channel is not a table.

    A table among other files, such as labels beside images, counts only if the settings
    speak of one. They also make a table of files whose names tell nothing.
    """
    if dataset.format == "files":
        return {}
    names = [name for name in names if not is_note(name)]
    kinds = {name: kind for name in names if (kind := kind_of(name, dataset))}
    content_type = (dataset.content_type or "").lower()
    declared = next((k for word, k in _CONTENT_TYPES.items() if word in content_type), None)
    settings = ("expectations", "encoding", "missing_values", *CSV_SETTINGS)
    wanted = declared or any(getattr(dataset, s) for s in settings)
    if kinds:
        return kinds if wanted or len(kinds) == len(names) else {}
    return dict.fromkeys(names, declared or "csv") if wanted else {}


@contextmanager
def reading() -> Iterator[None]:
    """Turns a broken archive into `Unreadable`."""
    try:
        yield
    except (BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(f"the gzip data is damaged ({error}). Export the file again.") from error


def detect(file: IO[bytes], kind: Kind, dataset: Dataset, known: Collection[str] = ()) -> Layout:
    """Look at a seekable file's start, and leave it there. Raises `Unreadable`.

    `known` are names that the header should have; they settle a doubt about whether it is one.
    """
    magic = peek(file, 10)
    if magic.startswith(b"PAR1") or kind == "parquet":
        return Layout("parquet")
    if _PACKED.match(magic):
        raise Unreadable("it is compressed, and only gzip can be read. Unpack it, or use gzip.")
    zipped = is_gzip(file)
    with reading(), Text(file, dataset.encoding) as text:
        sample = text.read(_SAMPLE_CHARS)
        while sample.count("\n") < 20 and (line := text.read()):
            sample += line
    file.seek(0)
    if "\0" in sample or magic.startswith(b"PK\x03\x04"):
        raise Unreadable(
            "it holds NUL bytes, so it is damaged or is not text. Save a workbook as CSV; "
            "if the channel is not a table, set `format: files`."
        )
    if kind == "jsonl" or (not dataset.format and re.match(r'\s*(\[\s*)?\{\s*"', sample)):
        return Layout("jsonl", zipped, text.encoding)
    delimiter = dataset.delimiter or _delimiter(sample, dataset)
    layout = Layout("csv", zipped, text.encoding, delimiter, tuple(dataset.columns or ()))
    return _find_header(layout, _records(sample, delimiter), dataset, known)


def csv_rows(lines: Iterator[str], delimiter: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _records(sample: str, delimiter: str) -> list[_Record]:
    """The first records that are not blank."""
    reader = csv_rows(io.StringIO(sample), delimiter)
    records: list[_Record] = []
    above = 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            records.append(_Record(cells, above + 1, reader.line_num))
        above = reader.line_num
        if len(records) == _SAMPLE_ROWS:
            break
    return records


def _usual_width(records: Sequence[_Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _delimiter(sample: str, dataset: Dataset) -> str:
    """The one that gives rows of one width, and then the most numbers."""
    if hint := re.match(r'"?sep=(.)"?\n', sample):  # Excel's way to say it
        return hint[1]
    scores = {}
    for delimiter in (d for d in ",;\t|" if d in sample):
        records = _records(sample, delimiter)
        width = _usual_width(records)
        if width > 1:
            rows = [record.cells for record in records if len(record.cells) == width]
            numbers = sum(bool(_NUMBER.fullmatch(cell)) for row in rows for cell in row)
            named = width == len(dataset.columns or ())
            scores[delimiter] = (named, len(rows) / len(records), numbers / len(rows) / width)
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1:
        raise Unreadable(
            f"both {best[0]!r} and {best[1]!r} could separate its fields. Set `delimiter`."
        )
    if best == [","] and dataset.decimal == "," and '"' not in sample:
        return ";"  # one column, whose commas are decimal marks
    return best[0] if best else ","


def _find_header(
    layout: Layout, records: list[_Record], dataset: Dataset, known: Collection[str]
) -> Layout:
    if not records:
        return layout
    if dataset.header_line:
        at = next((i for i, r in enumerate(records) if r.first_line == dataset.header_line), None)
        if at is None:
            raise Unreadable(f"line {dataset.header_line} is blank. Correct `header_line`.")
        has_header = True
    else:
        at = _count_titles(records, dataset)
        cells = records[at].cells
        if dataset.columns:
            has_header = [c.lower() for c in cells] == [c.lower() for c in dataset.columns]
        else:
            positions = map(str, range(len(cells)))  # what a suite calls columns with no names
            is_known = not set(known).difference(positions).isdisjoint(cells)
            has_header = is_known or not _is_data(records[at:], dataset)
            if not has_header and at and len(records[at - 1].cells) > 1:
                at, has_header = at - 1, True  # no title, but a header that does not fit its rows
            elif not has_header and at and layout.delimiter == ",":
                _refuse_decimal_commas(records[at:], dataset)
    first = records[at]
    names = dataset.columns or [
        (cell or f"Unnamed: {i}") if has_header else str(i) for i, cell in enumerate(first.cells)
    ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise Unreadable(
            f"line {first.first_line}, taken as the header, names {twice[0]!r} twice. Rename "
            "one; if the header is elsewhere set `header_line`, and if there is none, `columns`."
        )
    head_lines = first.last_line if has_header else first.first_line - 1
    return replace(
        layout, columns=tuple(names), has_header=has_header, has_title=at > 0, head_lines=head_lines
    )


def _refuse_decimal_commas(rows: list[_Record], dataset: Dataset) -> None:
    """Under one name, `1,5` is one number as likely as it is two below a title."""
    if dataset.decimal or dataset.delimiter:
        return
    if all(re.fullmatch(r"[-+]?\d+(,\d+)?", ",".join(row.cells)) for row in rows):
        raise Unreadable(
            f"line {rows[0].first_line} could be one number with a decimal comma, or two below "
            'a title. Set `decimal` to "," for the first, or `columns` for the second.'
        )


def _count_titles(records: list[_Record], dataset: Dataset) -> int:
    """A title has another width than the rows, or is padded to theirs by a spreadsheet."""
    width = _usual_width(records)
    rows = [record for record in records if len(record.cells) == width]
    full = max(row.filled for row in rows)
    for at, record in enumerate(records[:-1]):
        cells = record.cells
        if not cells[0] or _NUMBER.fullmatch(cells[0]):
            return at
        if dataset.columns:
            is_title = len(cells) == 1 < width
        elif len(cells) == width:
            is_title = record.filled <= full / 2
        else:
            is_title = record.filled != full
        if not is_title:
            return at
    return 0


def _is_data(records: list[_Record], dataset: Dataset) -> bool:
    """Whether the first record has a number wherever the others have numbers."""
    first = records[0].cells
    counting = [str(i) for i in range(len(first))]
    if len(first) > 2 and first in (counting, ["", *counting[:-1]]):
        return False  # how pandas writes columns that have no names
    missing = MISSING | {str(mark) for mark in dataset.missing_values}
    rows = [record.cells for record in records if len(record.cells) == len(first)]
    numbers = 0
    for top, *below in zip(*rows, strict=True):
        if top in missing:
            continue
        values = [value for value in below if value not in missing]
        if _NUMBER.fullmatch(top):
            numbers += 1
        elif sum(bool(_NUMBER.fullmatch(value)) for value in values) > len(values) / 2:
            return False
    return numbers > 0
