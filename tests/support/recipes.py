"""The files in examples/recipes, and the commands of the pages that explain them."""

import re
import shlex

import yaml

from support.cluster import ROOT

RECIPES = ROOT / "examples" / "recipes"


def recipe(file, **renamed):
    text = (RECIPES / file).read_text()
    for old, new in renamed.items():
        text = text.replace(old, new)
    return yaml.safe_load(text)


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
