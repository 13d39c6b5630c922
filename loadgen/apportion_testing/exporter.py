"""Serve one page of metrics on loopback, for a Prometheus to scrape."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import start_http_server


@contextmanager
def exporter(page: Callable[[], str]) -> Iterator[int]:
    """Gives its port."""

    def application(_: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [page().encode()]

    server, _ = start_http_server(0, "127.0.0.1")
    # Tests imitate other exporters to the letter, so the page is served as it is and not through a registry.
    server.set_app(application)
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
