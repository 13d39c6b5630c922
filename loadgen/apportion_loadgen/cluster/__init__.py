"""This package runs a real control plane and Prometheus on loopback, with nodes whose pods are processes."""
