"""This package makes the pages that `--report` writes, each one HTML file that works offline.

`layout` loads plotly and Jinja2, so a command imports it only when it is asked for a page.
"""
