"""This package tells users what happened. It builds status, writes it, and posts events."""
