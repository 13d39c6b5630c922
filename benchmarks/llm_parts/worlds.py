"""The same scenario on engines whose steps do not follow the linear form that the policy assumes."""

from dataclasses import replace

from apportion_loadgen.simulator.scenario import Scenario, SimulatedApp

# This share of what running requests cost is their attention, which grows with their context.
ATTENTION_SHARE = 0.5
# A prompt token's attention to this many before it costs as much again as the token itself.
DOUBLING_TOKENS = 12_000
# vLLM captures its CUDA graphs for batches in steps of this size, and pads a batch to the next.
BATCH_MULTIPLE = 8


def non_linear(scenario: Scenario) -> Scenario:
    """But for padding, the mean request costs what it did, so that the pool still fits the load."""
    return replace(scenario, apps=[_bent(app) for app in scenario.apps])


def _bent(app: SimulatedApp) -> SimulatedApp:
    engine, (prompts, replies) = app.workload.engine, app.tokens.T.astype(float)
    mean_context = replies @ (prompts + replies / 2) / replies.sum()
    token_seconds = engine.prompt_token_seconds / (1 + prompts @ prompts / 2 / prompts.sum() / DOUBLING_TOKENS)
    changes = {
        "request_seconds": float(engine.request_seconds * (1 - ATTENTION_SHARE)),
        "context_seconds": float(engine.request_seconds * ATTENTION_SHARE * 1e3 / mean_context),
        "prompt_token_seconds": float(token_seconds),
        "token_pair_seconds": float(token_seconds * 1e6 / DOUBLING_TOKENS),
        "batch_multiple": BATCH_MULTIPLE,
    }
    return replace(app, workload=app.workload.model_copy(update={"engine": engine.model_copy(update=changes)}))
