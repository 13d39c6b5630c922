"""A real Kubernetes control plane and Prometheus on loopback, with nodes that run pods as processes."""
