"""A table's rows as they are written, for dealing them out unchanged."""

import codecs
import gzip
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, BinaryIO

from sweepyard.data.files import Source, SourceFile
from sweepyard.data.tables import Layout, csv_rows, detect, reading, table_kinds
from sweepyard.data.text import Unreadable

_WIDE_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # it starts as UTF-16's does, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@contextmanager
def open_table(
    source: Source, file: SourceFile, known: Collection[str]
) -> Iterator[tuple[BinaryIO, Layout]]:
    """With the names that the gate knew, it finds the header that the gate found."""
    kind = table_kinds([file.name], source.channel)[file.name]
    try:
        with source.open(file) as stream, reading():
            yield stream, detect(stream, kind, source.channel, known)
    except Unreadable as error:
        raise Unreadable(f"{source.name}: {file.name}: {error}") from error


@dataclass
class TextRows:
    """A text table. Encoding `head` and `records` with `codec` gives back the file's bytes."""

    codec: str
    head: str  # the byte order mark, the title and the header
    records: Iterator[str]  # each ends in a line break; blank ones too
    filler: str  # a record of only these characters is not a row

    @classmethod
    def read(cls, stream: BinaryIO, layout: Layout) -> "TextRows":
        raw: IO[bytes] = gzip.open(stream) if layout.gzip else stream  # type: ignore[assignment]  # noqa: SIM115
        start = raw.read(4)
        raw.seek(0)
        codec = _codec(start, layout.encoding)
        text = io.TextIOWrapper(raw, codec, errors="surrogateescape", newline="")
        bom = "\ufeff" if text.read(1) == "\ufeff" else ""
        if not bom:
            text.seek(0)
        head = "".join(islice(text, layout.head_lines))
        if layout.kind == "jsonl":
            return cls(codec, bom + head, _ended(text), " \t\r\n")
        records = _ended(_csv_records(text, layout.delimiter))
        return cls(codec, bom + head, records, f' \t\r\n"{layout.delimiter}')


def _codec(start: bytes, encoding: str) -> str:
    """One that keeps the byte order and adds no mark of its own."""
    name = codecs.lookup(encoding).name
    if name in ("utf-16", "utf-32"):
        return next((codec for bom, codec in _WIDE_BOMS if start.startswith(bom)), name + "-le")
    # Bytes that are not UTF-8 pass through it unchanged.
    return "utf-8" if name in ("utf-8-sig", "cp1252", "ascii", "iso8859-1") else name


def _csv_records(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """A quoted field may hold line breaks, and a quote within a bare field opens nothing."""
    taken: list[str] = []

    def tap(first: str) -> Iterator[str]:
        for line in chain([first], lines):
            taken.append(line)
            yield line

    for line in lines:
        if '"' in line:
            taken.clear()
            next(csv_rows(tap(line), delimiter))
            yield "".join(taken)
        else:
            yield line


def _ended(records: Iterator[str]) -> Iterator[str]:
    last = "\n"
    for record in records:
        if record[-1] in "\r\n":
            last = record
            yield record
        else:
            yield record + ("\r\n" if last.endswith("\r\n") else last[-1])


def has_rows(source: Source, file: SourceFile, known: Collection[str]) -> bool:
    with open_table(source, file, known) as (stream, layout):
        if layout.kind == "parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            try:
                return bool(pq.read_metadata(stream).num_rows)
            except (pa.ArrowException, OSError):
                return False  # it is empty, or the gate says what is wrong with it
        rows = TextRows.read(stream, layout)
        return any(record.strip(rows.filler) for record in rows.records)
