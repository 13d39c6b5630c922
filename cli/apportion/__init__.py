"""This package is the `apportion` command. Start at `main.py`, which lists the commands."""
