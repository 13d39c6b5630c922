"""A real Prometheus that scrapes one page of the test's own making."""

from contextlib import contextmanager

from apportion_loadgen.cluster.prometheus import Prometheus, static_job
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_testing.exporter import exporter


@contextmanager
def scraped(page, folder):
    with exporter(page) as port:
        prometheus = Prometheus(cluster_tools(print), folder, static_job(port))
        try:
            prometheus.start()
            yield prometheus
        finally:
            prometheus.stop()
