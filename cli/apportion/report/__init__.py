"""One self-contained HTML page of charts."""
