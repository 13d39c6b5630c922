"""`apportion import`: read the autoscalers, and print the resources and the notes."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.convert import Imported, convert
from apportion.commands.importing.notes import Notes, Topic, grouped
from apportion.inputs.manifests import read_documents
from apportion.terminal import print_json
from apportion_models.errors import InputError


class _Dumper(yaml.SafeDumper):
    """Also quotes the names that PyYAML takes for strings but kubectl does not, such as n and 1e3."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[-+]?[0-9.][0-9._]*([eE][-+]?[0-9]+)?|0[oObBxX][0-9a-fA-F_]+)$"),
    list("yYnN0123456789+-."),
)


def run_import(files: Sequence[str], kubeconfig: Path | None, choices: Choices, as_json: bool) -> None:
    general = Notes()
    if files:
        documents = read_documents(files, lambda note: general.add(Topic.SKIPPED, note))
    else:
        from apportion.commands.importing.cluster import read_cluster  # The Kubernetes client is slow to load.

        documents = read_cluster(kubeconfig, choices, general)
    apps = convert(documents, choices, general)
    notes = grouped(general, [(app.name, app.notes) for app in apps])
    source = ", ".join("standard input" if file == "-" else file for file in files) or "the cluster"
    source = source if len(files) <= 3 else f"{len(files)} files"
    if not apps:
        mend = "Name the manifests that hold them." if files else "Check --kubeconfig and -n, or name a FILE."
        headline = f"There is no HorizontalPodAutoscaler or ScaledObject to import in {source}."
        raise InputError("\n".join([headline, *notes]) if notes else f"{headline} {mend}")
    if as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": [item for app in apps for item in app.resources]})
    else:
        print("---\n".join(map(_as_yaml, apps)), end="")
    sys.stdout.flush()  # So that the notes come last where both go to one place.
    counts = {
        "autoscaler": sum(app.resources[-1]["kind"] == "ManagedApp" for app in apps),
        "SLO": len({slo for app in apps for slo in app.slos}),
    }
    count = " and ".join(f"{number} {noun}{'s' * (number > 1)}" for noun, number in counts.items() if number)
    print(f"Converted {count} from {source}.", *notes, sep="\n", file=sys.stderr)


def _as_yaml(app: Imported) -> str:
    text = yaml.dump_all(app.resources, Dumper=_Dumper, sort_keys=False)
    return f"# From {ascii(app.origin)[1:-1]}\n{text}"
