"""This package has a folder for each kind of work. `interface.py` says what a kind must provide."""
