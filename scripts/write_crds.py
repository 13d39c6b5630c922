"""Write crds/ from the types in apportion_models.specs. Run it with `make crds`."""

import json
from pathlib import Path

import yaml

from apportion_models.specs.crds import KINDS, definition

HEADER = "# Generated from models/apportion_models/specs by `make crds`. Do not edit.\n"

for kind in KINDS:
    unshared = json.loads(json.dumps(definition(kind)))  # Shared objects would become YAML anchors.
    path = Path(__file__).parents[1] / "crds" / f"{kind.plural}.yaml"
    path.write_text(HEADER + yaml.safe_dump(unshared, sort_keys=False, width=110))
