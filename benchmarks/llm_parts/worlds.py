"""The same scenario on engines whose steps do not follow the linear form that the policy assumes."""

from dataclasses import replace

from apportion_loadgen.simulator.scenario import EngineSpec, Scenario

# At this context, half of what a running request costs is its attention. A median chat request is about that long.
HALF_ATTENTION_TOKENS = 1000
# A prompt token's attention to this many before it costs as much again as the token itself.
DOUBLING_TOKENS = 12_000
# vLLM captures its CUDA graphs for batches in steps of this size, and pads a batch to the next.
BATCH_MULTIPLE = 8


def non_linear(scenario: Scenario) -> Scenario:
    """The load and the pool stay as they are."""
    workloads = [app.workload.model_copy(update={"engine": _bent(app.workload.engine)}) for app in scenario.apps]
    return replace(
        scenario, apps=[replace(app, workload=new) for app, new in zip(scenario.apps, workloads, strict=True)]
    )


def _bent(engine: EngineSpec) -> EngineSpec:
    changes = {
        "request_seconds": engine.request_seconds / 2,
        "context_seconds": engine.request_seconds / 2 * 1e3 / HALF_ATTENTION_TOKENS,
        "token_pair_seconds": engine.prompt_token_seconds * 1e6 / DOUBLING_TOKENS,
        "batch_multiple": BATCH_MULTIPLE,
    }
    return engine.model_copy(update=changes)
