"""The commands of the pages on demand and schedules, which read only files."""

import pytest
import yaml

from support.manual import BLOCKS, Shell, blocks_of, blocks_under

pytestmark = pytest.mark.slow

COVERS = blocks_of("demand.md") | blocks_under("schedules.md", "Check a schedule")


def test_an_hpa_keeps_its_cpu_target_and_check_tells_the_times_of_a_schedule(tmp_path):
    shell = Shell(tmp_path)
    curve, app = yaml.safe_load_all(shell.run("demand.md", "Convert an HPA or a ScaledObject").stdout)
    assert app["spec"]["metrics"] == {"demand": {"cpuUtilization": 60}}

    app["spec"] |= {"maxReplicas": 60} | yaml.safe_load(BLOCKS["schedules.md", "Schedules", "yaml"][0])
    (tmp_path / "apps.yaml").write_text(yaml.safe_dump_all([curve, app]))
    text = shell.run("schedules.md", "Check a schedule").stdout
    assert "11:00" in text
    assert "07:00" in text
    assert shell.ran == COVERS
