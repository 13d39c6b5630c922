"""This package holds the policies, which turn an app's traffic into a value curve."""
