"""Read a report's page: its text, its elements and the figures that it gives to plotly."""

import base64
import json
from html.parser import HTMLParser

import numpy as np


class ParsedPage(HTMLParser):
    """The text of each element is listed under its tag, and that of a figure is parsed."""

    def __init__(self, markup):
        super().__init__()
        self.elements, self.figures, self._texts = [], [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if not data.strip():
            return
        tag, attributes = self.elements[-1]
        if attributes.get("type") == "application/json":
            self.figures.append(json.loads(data, object_hook=_array, parse_constant=_refuse))
        else:
            self._texts.append((tag, data.strip()))

    def texts(self, tag):
        return [text for found, text in self._texts if found == tag]

    def titles(self):
        return self.texts("figcaption")

    def lines(self, figure):
        """The heights of each of a figure's traces, by name."""
        return {trace["name"]: np.asarray(trace["y"]).tolist() for trace in self.figures[figure]["data"]}

    def attributes(self, tag):
        return [attributes for found, attributes in self.elements if found == tag]


def _array(value):
    return np.frombuffer(base64.b64decode(value["bdata"]), value["dtype"]) if "bdata" in value else value


def _refuse(constant):
    raise ValueError(f"A browser does not read {constant} as JSON.")
