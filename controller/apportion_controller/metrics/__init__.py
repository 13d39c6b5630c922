"""The Prometheus half of observing: from an app's spec to queries, and from answers to a Reading."""
