"""This package talks to the Kubernetes API server, and keeps the operator's copy of the cluster."""
