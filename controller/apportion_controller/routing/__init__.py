"""This package routes Jobs. The dispatcher releases them, while two other loops read the sites and write the log."""
