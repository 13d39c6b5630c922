"""A real Prometheus that scrapes one page of the test's own making."""

from contextlib import contextmanager

from apportion_loadgen.cluster.exporter import exporter
from apportion_loadgen.cluster.prometheus import Prometheus, static_job
from apportion_loadgen.cluster.tools import cluster_tools


@contextmanager
def scraped(page, folder):
    with exporter(page) as port:
        prometheus = Prometheus(cluster_tools(print), folder, static_job(port))
        try:
            prometheus.start()
            yield prometheus
        finally:
            prometheus.stop()
