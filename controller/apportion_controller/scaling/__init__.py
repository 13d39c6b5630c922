"""This package runs a pool's tick, which sets the replicas of its apps. Start at `tick.py`."""
