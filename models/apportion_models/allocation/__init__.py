"""This package shares capacity among bidders. It sees only their value curves and their sizes."""
