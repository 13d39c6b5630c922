"""Break things under a loaded pool with a selfish tenant in it, and count what the operator gets wrong."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

from apportion.terminal import show, table
from apportion_loadgen.cluster.local import local_cluster
from apportion_loadgen.workloads import Json
from apportion_testing.postgres import postgres
from chaos_parts.fairness import overdraws, unfair_cuts
from chaos_parts.faults import FAULTS
from chaos_parts.stage import NAMESPACE, NEEDED_REPLICAS, NODE_CORES, NODES, WINDOW_SECONDS, Stage
from chaos_parts.tenant import TENANT
from support.api import Api
from support.history import History, scalings
from support.waiting import until

# A write that was decided just before a fault may land just after it.
IN_FLIGHT_SECONDS = 0.5
AFTERMATH_SECONDS = WINDOW_SECONDS


def counted(stage: Stage, outcome: str) -> dict[int, float]:
    return {o.pid: o.metric("apportion_transitions_total", outcome=outcome) for o in stage.operators if o.running}


def rise(before: dict[int, float], after: dict[int, float]) -> int:
    return int(sum(count - before.get(pid, 0) for pid, count in after.items()))


def endure(stage: Stage, witness: History, tenant_witness: History, fault: Callable[[Stage], Json]) -> Json:
    rows, logged, dropped, struck = stage.row_ids(), counted(stage, "logged"), counted(stage, "lost"), time.time()
    edits, facts = stage.tenant.edits, fault(stage)
    mended, blind_until = facts.pop("mended", time.time()), facts.pop("blindUntil", None)
    # Recovered: the web app is logged again from good data, and capacity changes hands again.
    until(
        lambda: (
            stage.logs_web_since(mended)
            and any(w.time > mended and w.after > w.before for w in scalings(witness.so_far()))
        )
    )
    recovered = time.time()
    time.sleep(AFTERMATH_SECONDS)

    claimed, now = rise(logged, counted(stage, "logged")), stage.row_ids()
    writes = [write for write in scalings(witness.so_far()) if write.time > struck]
    cuts = [write for write in writes if write.app == "web" and write.after < write.before]
    # The new leader's first tick is seen a moment after it began.
    held = (struck + IN_FLIGHT_SECONDS, blind_until + WINDOW_SECONDS - IN_FLIGHT_SECONDS if blind_until else 0)
    unfair = unfair_cuts(writes, witness.so_far())
    for cut in unfair:
        say(f"Cut for the tenant's sake, {cut.time - struck:.1f} s after the fault struck: {cut}")
    return {
        "wrongScaleDowns": len(unfair) + sum(c.after < NEEDED_REPLICAS or held[0] < c.time < held[1] for c in cuts),
        "overdraws": overdraws(writes, tenant_witness.so_far()),
        "committedRowsLost": len(rows - now) + max(claimed - len(now - rows), 0),
        "rowsNotLogged": rise(dropped, counted(stage, "lost")),
        "secondsToRecover": round(recovered - mended, 1),
        "writes": len(writes),
        "operatorsRunning": sum(operator.running for operator in stage.operators),
        "cutsForTheTenant": len(unfair),
        "tenantEdits": stage.tenant.edits - edits,
        **facts,
    }


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", action="append", choices=FAULTS, help="the default is all")
    parser.add_argument("--json", action="store_true")
    options, results = parser.parse_args(), {}
    with ExitStack() as stack:
        cluster = stack.enter_context(local_cluster(say, node_labels=NODES, node_cores=NODE_CORES))
        stage = Stage(cluster, stack.enter_context(postgres()), stack)
        api = Api(cluster.kubeconfig)
        witness = stack.enter_context(History(api, NAMESPACE, "pods", "deploy", "nodes", "mapp"))
        tenant_witness = stack.enter_context(History(api, TENANT, "pods"))
        settled = time.time() + 3 * WINDOW_SECONDS
        until(lambda: stage.logs_web_since(settled))
        for name in options.fault or FAULTS:
            try:
                results[name] = endure(stage, witness, tenant_witness, FAULTS[name])
            except Exception:
                say("\n".join(str(operator.failure(f"did not get over {name}")) for operator in stage.operators))
                raise
            say(f"{name}: {results[name]}")
    if options.json:
        print(json.dumps({"faults": results}, indent=2))
        return
    rows = table(
        "Fault",
        ">Wrong scale-downs",
        ">Overdraws",
        ">Rows lost",
        ">Not logged",
        ">Recovery, s",
        ">Writes",
        ">Takeover, s",
    )
    for name, result in results.items():
        rows.add_row(name, *map(str, list(result.values())[:6]), str(result.get("takeoverSeconds", "")))
    show(rows)


if __name__ == "__main__":
    main()
