"""The public surface of past releases, as a list of facts, and the ways to observe the same facts today."""
