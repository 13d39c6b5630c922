"""The parts of chaos.py: what runs, what goes wrong, and the witness that judges it."""
