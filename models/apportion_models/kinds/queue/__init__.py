"""This package is the kind of work that takes messages from a queue. Start at `kind.py`."""
