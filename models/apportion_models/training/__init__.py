"""This package trains models offline. Only it imports torch, and the running operator never imports it."""
