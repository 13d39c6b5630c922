"""This package reads what the commands work on: manifests, a cluster, and the history in Prometheus."""
