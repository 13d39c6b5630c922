"""A real Prometheus that scrapes one page of the test's own making."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from apportion_loadgen.cluster.prometheus import Prometheus, static_job
from apportion_loadgen.cluster.tools import cluster_tools


@contextmanager
def scraped(page, folder):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(page().encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as exporter:
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        prometheus = Prometheus(cluster_tools(print), folder, static_job(exporter.server_port))
        try:
            prometheus.start()
            yield prometheus
        finally:
            prometheus.stop()
            exporter.shutdown()
