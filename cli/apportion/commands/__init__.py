"""This package has a file or a folder for each command.

In a folder, `cli.py` declares the flags and `run.py` does the work. A `cli.py` imports the rest only when its command
runs, so that --help answers at once.
"""
