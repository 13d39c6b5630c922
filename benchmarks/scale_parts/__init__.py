"""The three measurements of scale.py."""
