"""This package simulates queues and their workers: `full.py` message by message, and `flow.py` as a fluid."""
