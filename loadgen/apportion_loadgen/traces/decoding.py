"""Turn a file's bytes into text, or say why it is not text."""

import codecs
import re
from pathlib import Path

from apportion_models.errors import InputError

MAX_BYTES = 50_000_000
MAX_LINES = 2_000_000

_SIGNATURES = {
    b"PK\x03\x04": "a spreadsheet or a zip archive. Save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"%PDF": "a PDF. Export the data as CSV",
    b"PAR1": "a Parquet file. Convert it to CSV",
}
# The mark of UTF-32 starts with that of UTF-16, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def read_text(path: Path, notes: list[str]) -> str:
    """The text, with every kind of line end as a newline."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)  # Not its size on disk, which a pipe lacks.
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}. Give the path of a CSV or JSON file.") from None
    for signature, kind in _SIGNATURES.items():
        if content.startswith(signature):
            raise InputError(f"this is {kind}.")
    if len(content) > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES // 10**6} MB. Export a shorter time or a longer step.")
    text = _decode(content, notes)
    if _CONTROL.search(text, 0, 65_536):
        raise InputError("this is binary data, not text. Export the data as CSV.")
    # Files that were joined end to end keep their byte order marks, and DOS tools end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if not text.strip():
        raise InputError("the file is empty. Export it again, with a time and a value on each line.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"it is over the limit of {MAX_LINES:,} lines. Export a shorter time or a longer step.")
    if re.match(r"\s*<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise InputError("this is HTML or XML, perhaps a login page. Export the data as CSV.")
    return re.sub(r"\A\s*```\w*|```\s*\Z", "", text) if text.lstrip().startswith("```") else text


def _decode(content: bytes, notes: list[str]) -> str:
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8")
    head = content[:400]
    if encoding == "utf-8" and head.count(0) > len(head) / 3:  # UTF-16 without a mark: every other byte is zero.
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise InputError("this is binary data or damaged text. Save it again as CSV in UTF-8.") from None
        notes.append("The file is not UTF-8, and was read as Windows-1252.")
        return content.decode("cp1252", errors="replace")
