"""This package is the operator. It watches Kubernetes, reads Prometheus, acts on decisions and logs them."""
