"""Offline training. Only this package imports torch, and the running operator never imports this package."""
