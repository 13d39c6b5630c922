"""The parts of chaos.py: what runs, and what goes wrong."""
