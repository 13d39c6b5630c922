"""The operator: it watches Kubernetes, reads Prometheus, acts on decisions and logs them."""
