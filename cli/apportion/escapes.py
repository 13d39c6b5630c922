"""Keep what others wrote, such as a tenant's query or a file's name, from steering the terminal."""

import io
import re
import sys
from typing import TextIO

# C0 but for tab and newline, C1, what turns the direction of text or breaks a line, and the stray bytes of file names.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    r"""With each control character spelled out, as in \x1b."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


class _EscapingStream(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(escaped(text))
        return len(text)

    def flush(self) -> None:
        self.stream.flush()

    def fileno(self) -> int:
        return self.stream.fileno()

    def isatty(self) -> bool:
        return self.stream.isatty()


def escape_all_output() -> None:
    """At the streams themselves, so that it also covers logs, usage errors and any command's plain `print`."""
    # One that was closed at the start is None.
    sys.stdout, sys.stderr = (stream and _EscapingStream(stream) for stream in (sys.stdout, sys.stderr))


def print_as_utf8(text: str) -> None:
    """For a document that names its own encoding, whatever the locale is."""
    unescaped(sys.stdout).buffer.write(escaped(text).encode())


def unescaped(stream: TextIO) -> TextIO:
    """For the console alone, whose own styles must get through, and which escapes the text between them."""
    return stream.stream if isinstance(stream, _EscapingStream) else stream
