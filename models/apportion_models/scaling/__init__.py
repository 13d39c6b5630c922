"""This package decides the replica counts of one pool for one tick. Start at `decider.py`."""
