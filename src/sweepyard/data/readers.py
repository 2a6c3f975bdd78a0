"""A table file as Arrow pieces of bounded size, each row with its line number."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sweepyard.data.tables import MISSING, Layout, csv_rows, reading
from sweepyard.data.text import Text, Unreadable
from sweepyard.spec.data import Dataset

PIECE_BYTES = 4 << 20


class Piece(NamedTuple):
    table: Any  # a pyarrow.Table; a CSV file's columns are all text
    lines: Any  # for each row, from 1; in Parquet, the row's number


class Reader:
    """Reads one file once. Afterwards `quirks` says where a plain CSV reader would differ."""

    def __init__(self, file: IO[bytes], layout: Layout, dataset: Dataset) -> None:
        self.file = file
        self.layout = layout
        self.dataset = dataset
        self.encoding = layout.encoding
        self.quirks: set[str] = set()

    def pieces(self) -> Iterator[Piece]:
        """Raises `Unreadable`."""
        if self.layout.kind == "parquet":
            yield from map(self._with_nulls, _parquet_pieces(self.file))
            return
        with reading(), Text(self.file, self.dataset.encoding) as text:
            pieces = _jsonl_pieces(text) if self.layout.kind == "jsonl" else self._csv_pieces(text)
            yield from map(self._with_nulls, pieces)
            self.encoding = text.encoding
            if text.unended:
                self.quirks.add("unended")

    def _csv_pieces(self, text: Text) -> Iterator[Piece]:
        for _ in range(self.layout.head_lines):
            text.read()
        delimiter = self.layout.delimiter
        while self.layout.columns:
            first = text.lines_read + 1
            if not (block := text.read(PIECE_BYTES)):
                return
            piece = self._quickly(block, first) or self._carefully(block, first, text)
            if " " in block or (delimiter != "\t" and "\t" in block):
                piece = self._trimmed(piece)
            yield self._without_blank_rows(piece, block)

    def _quickly(self, block: str, first: int) -> Piece | None:
        """Arrow's parser, where each line is one row of the right width."""
        names, delimiter = list(self.layout.columns), self.layout.delimiter
        if f'{delimiter} "' in block or delimiter == " ":
            return None
        data = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != data.count(b"\n") or table.columns[-1][-1].as_py().endswith("\n"):
            return None  # a quoted value runs over a line's end
        return Piece(table, np.arange(first, first + table.num_rows))

    def _carefully(self, block: str, first: int, text: Text) -> Piece:
        """Python's parser, which reads on past the block until a quoted value is closed."""
        names, delimiter = self.layout.columns, self.layout.delimiter
        if delimiter != " " and f'{delimiter} "' in block:
            self.quirks.add("spaces")
        reader = csv_rows(chain(io.StringIO(block), iter(text.read, "")), delimiter, strict=True)
        count, rows, lines = block.count("\n"), [], []
        while reader.line_num < count:
            line = first + reader.line_num
            try:
                row = next(reader)
            except csv.Error as error:
                raise Unreadable(
                    f"a quote on line {line} is not closed where its field ends ({error}). "
                    'Close it, and write a quote inside a value as "".'
                ) from error
            if len(row) != len(names):
                if not "".join(row).strip():
                    continue
                row = self._fitted(row, line)
            rows.append(row)
            lines.append(line)
        cells: Iterable[Any] = zip(*rows, strict=True) if rows else [()] * len(names)
        table = pa.table([pa.array(column, pa.string()) for column in cells], names=list(names))
        return Piece(table, np.array(lines, dtype=np.int64))

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """A row that differs from the header only by separators at the end of either."""
        names = self.layout.columns
        extra, absent = row[len(names) :], names[len(row) :]
        if not "".join(extra).strip() and all(name.startswith("Unnamed: ") for name in absent):
            self.quirks.add("trailing")
            return row[: len(names)] + [""] * len(absent)
        source = "the header has" if self.layout.has_header else "the first row has"
        raise Unreadable(
            f"line {line} has {len(row)} field{'s' * (len(row) != 1)} and "
            f"{'`columns` names' if self.dataset.columns else source} {len(names)}: "
            f"{self.layout.delimiter.join(row)[:80]!r}. Mend or remove the line, and quote values "
            f"that hold {self.layout.delimiter!r}. If the file is misread, set `delimiter` or "
            "`header_line`."
        )

    def _trimmed(self, piece: Piece) -> Piece:
        columns = [pc.utf8_trim(column, " \t") for column in piece.table.columns]
        table = pa.table(columns, names=piece.table.column_names)
        if not table.equals(piece.table):
            self.quirks.add("spaces")
        return Piece(table, piece.lines)

    def _without_blank_rows(self, piece: Piece, block: str) -> Piece:
        blank = np.ones(piece.table.num_rows, dtype=bool)
        for column in piece.table.columns:
            blank &= pc.binary_length(column).to_numpy() == 0
            if not blank.any():
                return piece
        if blank.sum() > len(re.findall(r"^ *\n", block, re.MULTILINE)):
            self.quirks.add("blank")
        return Piece(piece.table.filter(~blank), piece.lines[~blank])

    def _with_nulls(self, piece: Piece) -> Piece:
        columns = [self._marked(column) for column in piece.table.columns]
        return Piece(pa.table(columns, names=piece.table.column_names), piece.lines)

    def _marked(self, column: Any) -> Any:
        """The column with its missing-value marks, and NaN, as nulls."""
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
            column = column.cast(pa.string())
        if pa.types.is_float16(column.type):  # Arrow hardly computes with these
            column = column.cast(pa.float32())
        if pa.types.is_floating(column.type):
            column = _nulled(column, pc.is_nan(column))
        if self.layout.kind == "csv":
            column = _nulled(column, pc.is_in(column, pa.array(sorted(MISSING))))
        nulls = column.null_count
        for mark in self.dataset.missing_values:
            column = _nulled(column, _is_mark(column, str(mark)))
        if column.null_count > nulls:
            self.quirks.add("marks")
        return column


def _is_mark(column: Any, mark: str) -> Any:
    """As a number, -999 also matches -999.0."""
    is_number = re.fullmatch(r"-?\d+(\.\d+)?", mark)
    if pa.types.is_string(column.type):
        if not is_number:
            return pc.equal(column, mark)
        whole, _, part = mark.partition(".")
        tail = f"[.,]{part.rstrip('0')}0*" if part.strip("0") else "([.,]0*)?"
        return pc.match_substring_regex(column, f"^{whole}{tail}$")
    if is_number and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return pc.equal(column.cast(pa.float64(), safe=False), float(mark))
    return None


def _nulled(column: Any, mask: Any) -> Any:
    if mask is None or not pc.any(mask).as_py():
        return column
    return pc.if_else(mask, pa.scalar(None, column.type), column)


def _jsonl_pieces(text: Text) -> Iterator[Piece]:
    while True:
        first = text.lines_read + 1
        if not (block := text.read(PIECE_BYTES)):
            return
        numbered = [pair for pair in enumerate(block.split("\n"), first) if pair[1].strip()]
        rows = [_json_row(line, number) for number, line in numbered]
        names = dict.fromkeys(chain.from_iterable(rows))
        if names:
            table = pa.table({name: _array([row.get(name) for row in rows]) for name in names})
            yield Piece(table, np.array([number for number, _ in numbered]))


def _json_row(line: str, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        row, why = None, f" ({getattr(error, 'msg', 'too deeply nested')})"
    else:
        why = ""
    if not isinstance(row, dict):
        raise Unreadable(
            f"line {number} is not one JSON object{why}: {line.strip()[:80]!r}. JSON Lines has "
            "one object on each line; for other files set `format: files`."
        )
    return row


def _array(values: list[Any]) -> Any:
    """Values of mixed kinds, lists and objects become JSON text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            pass
        except UnicodeError:  # half of a surrogate pair
            return pa.array([v and v.encode(errors="replace").decode() for v in values])
    return _array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])


def _parquet_pieces(file: IO[bytes]) -> Iterator[Piece]:
    from pyarrow.parquet import ParquetFile

    try:
        parquet = ParquetFile(file, buffer_size=1 << 18, pre_buffer=False)
        # pandas keeps its index in columns of such names, and reads them back as the index.
        names = [n for n in parquet.schema_arrow.names if not n.startswith("__index_level_")]
        if len(set(names)) < len(names):
            raise Unreadable("two of its columns have one name. Rename one.")
        yield Piece(parquet.schema_arrow.empty_table().select(names), np.arange(0))
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        row_bytes = max(size // max(parquet.metadata.num_rows, 1), 8 * len(names), 1)
        first = 1
        for batch in parquet.iter_batches(max(1, PIECE_BYTES // row_bytes), use_threads=False):
            lines = np.arange(first, first + batch.num_rows)
            yield Piece(pa.Table.from_batches([batch]).select(names), lines)
            first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise Unreadable(
            f"it is not a sound Parquet file ({str(error).strip()}). Export it again."
        ) from error
