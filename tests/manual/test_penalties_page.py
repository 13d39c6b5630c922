"""docs/penalties.md, as a reader would follow it."""

import re

from support.cluster import ROOT
from support.manual import Shell, blocks_of

PAGE, HEADING = "penalties.md", "Importing SLOs"
COVERS = blocks_of(PAGE)


def test_the_import_of_an_slo_prints_what_the_page_shows(tmp_path):
    shell = Shell(tmp_path)
    (tmp_path / "checkout.yaml").write_text(shell.text(PAGE, HEADING, "yaml"))
    notes = shell.run(PAGE, HEADING).stderr
    section = (ROOT / "docs" / PAGE).read_text().partition(f"## {HEADING}")[2]
    resources, shown_notes = re.findall(r"```text\n(.*?)```", section, re.DOTALL)
    for part in resources.split("...\n"):
        assert part in (tmp_path / "apps.yaml").read_text()
    assert shown_notes in notes
    assert shell.ran == COVERS
