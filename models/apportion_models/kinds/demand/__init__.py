"""This package is the kind of work that is scaled as an HPA would scale it. Start at `kind.py`."""
