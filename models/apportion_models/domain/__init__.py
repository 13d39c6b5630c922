"""This package defines the records that the other packages pass to each other."""
