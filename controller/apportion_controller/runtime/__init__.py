"""This package holds what every loop of the operator runs on: its thread, the shared services and the Lease."""
