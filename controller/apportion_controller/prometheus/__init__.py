"""This package sends queries to a pool's Prometheus. The kinds of work say what to ask."""
