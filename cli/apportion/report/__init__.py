"""This package makes the pages that `--report` writes, each one HTML file that works offline.

Only `files` and `wording` are light. The rest loads plotly or Jinja2, so a command imports it only to write a page.
"""
