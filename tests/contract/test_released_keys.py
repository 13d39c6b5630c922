"""The JSON keys of commands whose other tests are all slow, from the shortest runs that show them."""

import json
from contextlib import closing

import yaml

from apportion_controller.store.log import Store
from apportion_models.units import timestamp
from support.command import apportion
from support.pasts import simulated
from support.simulated_past import remembered, workloads
from support.surface.released import assert_released_keys

STEP, SECONDS = 45, 4 * 3600


def test_a_short_backtest_and_a_training_with_no_log_keep_their_keys(api, tmp_path):
    documents, scenario, run = simulated("released", ("web", "unscraped"), SECONDS, STEP)
    series = [one for one in run("hpa").series() if "unscraped" not in one.labels.values()]
    api.apply(workloads(scenario))
    (tmp_path / "apps.yaml").write_text(yaml.safe_dump_all(documents[1:]))

    def printed(*arguments):
        return json.loads(apportion(*arguments, f"--kubeconfig={api.kubeconfig}", "--json").stdout)

    try:
        with remembered(series, SECONDS, STEP, tmp_path) as (url, end):
            options = (f"--prometheus={url}", "--since=4h", f"--until={timestamp(end)}")
            assert_released_keys("backtest", printed("backtest", tmp_path / "apps.yaml", *options))

        api.apply(documents[1:])
        with closing(Store(store := f"sqlite:///{tmp_path}/log.db", create=True)):
            assert_released_keys("train", printed("train", f"--store={store}", "--skips-ok"))
    finally:
        api.kubectl("delete", "namespace", "released", "--wait=false")
