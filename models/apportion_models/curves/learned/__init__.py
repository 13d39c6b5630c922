"""This package serves trained models with NumPy, within limits that the queueing model sets."""
