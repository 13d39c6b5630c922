"""How to log in to Prometheus, from the keys of a Secret. No value of theirs may reach a message."""

import base64
import re
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason

HEADER_PREFIX = "header."
KEYS = ("token", "username", "password", "ca.crt", "tls.crt", "tls.key")


@dataclass(frozen=True)
class Credentials:
    """The header and the TLS settings with which to reach one Prometheus."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    hidden: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, title: str, data: Mapping[str, bytes]) -> Self | Problem:
        # A file or an `echo` leaves a line end.
        text = {key: value.decode(errors="replace").strip("\r\n") for key, value in data.items()}
        headers = {
            key.removeprefix(HEADER_PREFIX): value.strip()
            for key, value in text.items()
            if key.startswith(HEADER_PREFIX)
        }
        hidden = [*headers.values(), text.get("password", ""), text.get("token", "").strip()]
        if "token" in text:
            headers["Authorization"] = f"Bearer {hidden[-1]}"
        elif "username" in text:
            hidden.append(base64.b64encode(f"{text['username']}:{text.get('password', '')}".encode()).decode())
            headers["Authorization"] = f"Basic {hidden[-1]}"
        try:
            _check(text, headers)
            tls = _context(text) if text.keys() & {"ca.crt", "tls.crt"} else None
        except ValueError as error:
            return Problem(Reason.SECRET_INVALID, f"{title} {error}.")
        return cls(headers, tls, tuple(sorted(filter(None, hidden), key=len, reverse=True)))

    def redacted(self, message: str) -> str:
        """A server may quote the request that it refuses."""
        for value in self.hidden:
            message = message.replace(value, "***")
        return message


def _check(text: Mapping[str, str], headers: Mapping[str, str]) -> None:
    if not headers and not text.keys() & KEYS:
        raise ValueError(f"has none of the keys {', '.join(KEYS)} and {HEADER_PREFIX}NAME")
    if "token" in text and "username" in text:
        raise ValueError("has both token and username. Remove one")
    for key, partner in (("password", "username"), ("tls.crt", "tls.key"), ("tls.key", "tls.crt")):
        if key in text and partner not in text:
            raise ValueError(f"has {key} but no {partner}")
    for name, value in headers.items():
        if not (name and re.fullmatch(r"[ -~]*[!-~]", value)):
            raise ValueError(f"gives the header {name} a value that is empty, or not one line of ASCII")


def _context(text: Mapping[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=text.get("ca.crt"))
    except (ssl.SSLError, ValueError, TypeError):
        raise ValueError("has a ca.crt that is not a PEM certificate") from None
    if "tls.crt" in text:
        # OpenSSL takes a key only from a file. This one is private, and gone at once.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write(f"{text['tls.crt']}\n{text['tls.key']}\n")
            file.flush()
            try:
                context.load_cert_chain(file.name, password=lambda: "")
            except ssl.SSLError:
                raise ValueError("has a tls.crt and a tls.key that are not a matching, unencrypted PEM pair") from None
    return context
