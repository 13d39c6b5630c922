"""Serve trained models with NumPy, inside limits that the queueing model sets."""
