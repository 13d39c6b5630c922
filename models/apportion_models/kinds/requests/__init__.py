"""An app of this kind serves requests, and its objectives judge their latency."""
