"""A table file as text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
from typing import IO, Any

from sweepyard.errors import DataRejected

#: No line of a table is longer; a file with no line ends must not fill memory.
MAX_LINE_CHARS = 64 << 20
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Unreadable(DataRejected):
    """A file is not the table that it should be. The message follows the file's name."""


def peek(file: IO[bytes], size: int) -> bytes:
    """The file's first bytes. Leaves it at its start."""
    file.seek(0)
    head = file.read(size)
    file.seek(0)
    return head


def is_gzip(file: IO[bytes]) -> bool:
    return peek(file, 2) == b"\x1f\x8b"


def unzipped(file: IO[bytes]) -> Any:
    return gzip.GzipFile(fileobj=file, mode="rb") if is_gzip(file) else file


def encoding_of(head: bytes, declared: str | None) -> str:
    """From the first bytes. `Text` finds out later if "utf-8" is really Windows-1252."""
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    if declared and declared != "utf-16":
        return declared
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if declared or abs(even - odd) > len(head) // 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


class Text:
    """Whole lines that end in "\\n", counted. Leaving the block leaves the file open."""

    def __init__(self, file: IO[bytes], declared: str | None) -> None:
        raw = unzipped(file)
        self.encoding = encoding_of(peek(raw, 1024), declared)
        self.lines_read = 0
        self.unended = False  # the last line had no end in the file
        self._guessed = declared is None and self.encoding == "utf-8"
        self._seen_utf8 = False
        self._stream = io.TextIOWrapper(raw, self.encoding, errors="surrogateescape")

    def __enter__(self) -> "Text":
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.detach()

    def read(self, chars: int = 0) -> str:
        """About `chars` characters, and at least one line. Empty at the end."""
        try:
            start, rest = self._stream.read(chars), self._stream.readline(MAX_LINE_CHARS)
        except UnicodeError as error:
            raise self._wrong_encoding(self.lines_read + 1, "or a later one ") from error
        if len(rest) == MAX_LINE_CHARS:
            raise Unreadable(
                f"a line is longer than {MAX_LINE_CHARS >> 20} MB. "
                "If this is not a table, set `format: files`."
            )
        text = start + rest
        if not text.isascii():
            text = self._mend(text)
        if text and not text.endswith("\n"):
            text, self.unended = text + "\n", True
        self.lines_read += text.count("\n")
        return text

    def _mend(self, text: str) -> str:
        """Bytes that did not decode are still in `text`, as lone surrogates."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            line = self.lines_read + text.count("\n", 0, error.start) + 1
            mixed = self._seen_utf8 or not text.encode(errors="ignore").isascii()
            if mixed or not self._guessed:
                raise self._wrong_encoding(line) from None
            self.encoding = "cp1252"
        if self._guessed and self.encoding == "cp1252":
            try:
                return text.encode(errors="surrogateescape").decode("cp1252")
            except UnicodeDecodeError as error:
                line = self.lines_read + error.object.count(b"\n", 0, error.start) + 1
                raise self._wrong_encoding(line) from None
        self._seen_utf8 = True
        return text

    def _wrong_encoding(self, line: int, more: str = "") -> Unreadable:
        return Unreadable(
            f"line {line} {more}is not {self.encoding} text. "
            "Set `encoding` to the file's, or save it as UTF-8."
        )
