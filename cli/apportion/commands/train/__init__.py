"""`apportion train` learns models from the operator's log or from the history in Prometheus."""
