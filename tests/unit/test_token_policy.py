"""The token policy against engines that batch step by step, and in the traps that model servers set."""

from dataclasses import replace

import numpy as np
import pytest

from apportion_models.domain.learning_codec import decode, encode
from apportion_models.kinds.tokens.kind import TokenKind
from apportion_models.scaling.decider import Decider
from apportion_models.scaling.decision import Limit
from apportion_models.scaling.objectives import objective_standings
from support.batching_servers import GPU, BatchingServer, between_tokens, first_token, gpu_pool, late_share
from support.seeds import seeds
from support.world import counts, sla


def settled(*others, minutes=20, seed=0, gpus=1000, **server):
    chat = BatchingServer("a/chat", **{"rate": 10, "replicas": 5} | server)
    world = gpu_pool(chat, *others, gpus=gpus, seed=seed)
    world.run(minutes)
    return world, chat


def learned(server):
    return server.last.app.reading.replica


def changes(server):
    return np.count_nonzero(np.diff(counts(server)))


@seeds(3, quick=1)
def test_longer_prompts_at_the_same_request_rate_get_more_replicas_until_they_are_short_again(seed):
    world, chat = settled(seed=seed)
    before = chat.replicas
    assert before <= 6
    chat.prompt_tokens = 1500
    world.run(15)
    assert counts(chat)[6] >= 9
    assert max(counts(chat)) <= 12
    assert late_share(chat, after_minutes=6) <= 0.03
    chat.prompt_tokens = 500
    world.run(15)
    assert chat.replicas <= before + 1


@seeds(2, quick=0)
def test_longer_replies_are_load_too(seed):
    world, chat = settled(seed=seed)
    chat.reply_tokens = 120
    world.run(20)
    assert 8 <= chat.replicas <= 12
    assert late_share(chat, after_minutes=10) <= 0.03


def learned_under_changing_load(request_seconds, prompt_token_seconds):
    """The count is fixed, since engines that are always equally busy do not show what an empty step takes."""
    engine = {"per_request_seconds": request_seconds, "per_prompt_token_seconds": prompt_token_seconds}
    fixed = {"replicas": 8, "spec": {"minReplicas": 8, "maxReplicas": 8}}
    world, chat = settled(engine=engine, minutes=10, reply_tokens=60, prompt_tokens=300, **fixed)
    for chat.rate, chat.prompt_tokens, chat.reply_tokens in [(10, 600, 40), (3, 300, 60), (10, 150, 100)] * 2:
        world.run(8)
    return learned(chat)


@pytest.mark.slow
@pytest.mark.parametrize(("request_seconds", "prompt_token_seconds"), [(2e-3, 2e-4), (5e-4, 4e-4)])
def test_it_learns_the_three_costs_from_readings_alone(request_seconds, prompt_token_seconds):
    replica = learned_under_changing_load(request_seconds, prompt_token_seconds)
    assert replica.step_seconds == pytest.approx(0.1, rel=0.05)
    assert replica.request_seconds == pytest.approx(request_seconds, rel=0.1)
    assert replica.prompt_token_seconds == pytest.approx(prompt_token_seconds, rel=0.15)


@pytest.mark.slow
def test_a_cost_that_hardly_shows_is_learned_slowly_but_a_whole_request_is_right():
    """Prompts are a twentieth of this engine's work, and the first guess of their cost is eight times too high."""
    replica = learned_under_changing_load(4e-3, 5e-5)
    assert 5e-5 < replica.prompt_token_seconds < 1.5e-4
    assert 300 * replica.prompt_token_seconds + 60 * replica.request_seconds == pytest.approx(0.255, rel=0.1)


@seeds(2, quick=1)
def test_a_surplus_goes_in_steps_and_no_objective_is_missed_on_the_way(seed):
    _, chat = settled(replicas=20, minutes=30, seed=seed)
    assert counts(chat)[:16] == [20] * 16
    assert max(counts(chat)) == 20
    assert all(after >= 0.6 * before for before, after in zip(counts(chat), counts(chat)[1:], strict=False))
    assert chat.replicas <= 6
    assert late_share(chat) == 0


def test_a_new_app_grows_only_if_it_is_late():
    (_, on_time), (_, late) = settled(rate=8, replicas=3, minutes=4), settled(rate=12, replicas=3, minutes=1)
    assert set(counts(on_time)) == {3}
    assert late.replicas >= 5


@seeds(3, quick=0)
def test_under_steady_load_the_count_holds_still(seed):
    world, chat = settled(seed=seed)
    world.run(90)
    assert changes(chat) <= 4
    assert late_share(chat) <= 0.02


@seeds(2, quick=0)
def test_the_time_to_first_token_alone_does_not_let_it_cut_an_app_into_a_queue(seed):
    """That time is flat until an engine is full, so a rule on it sees nothing coming."""
    _, chat = settled(objectives=(first_token("5s"),), replicas=12, minutes=60, seed=seed)
    assert chat.replicas <= 5
    assert late_share(chat) <= 0.03
    assert max(decision.app.reading.first_token.quantile(0.95) for decision in chat.history) < 10


@seeds(2, quick=0)
@pytest.mark.parametrize(
    ("limit", "places"), [({"max_batch": 8}, 8), ({"kv_tokens": 6000}, 11)], ids=["batch", "KV cache"]
)
def test_it_heeds_a_limit_that_comes_long_before_the_steps_get_slow(limit, places, seed):
    world, chat = settled(engine=limit, seed=seed)
    world.run(30)
    assert learned(chat).batch_limit == pytest.approx(places, rel=0.15)
    assert late_share(chat) <= 0.05
    assert 7 <= chat.replicas <= 12


@pytest.mark.slow
def test_a_raised_batch_limit_is_noticed():
    world, chat = settled(engine={"max_batch": 8})
    chat.engine, chat.engines = {}, {}
    world.run(60)
    assert chat.replicas <= 6


@pytest.mark.slow
def test_waits_behind_long_prompts_are_not_taken_for_a_limit_of_the_batch():
    objectives = first_token("8s"), between_tokens("400ms")
    _, chat = settled(objectives=objectives, rate=3, prompt_tokens=4000, reply_tokens=10, minutes=90, replicas=6)
    assert np.mean(counts(chat)[-120:]) <= 8
    assert late_share(chat, after_minutes=10) <= 0.05


@pytest.mark.slow
def test_a_pod_of_two_engines_counts_for_two():
    (_, single), (_, double) = settled(rate=20, replicas=10), settled(rate=20, engines_per_pod=2)
    assert double.last.knee_requests_per_second == pytest.approx(2 * single.last.knee_requests_per_second, rel=0.1)
    assert double.replicas == pytest.approx(single.replicas / 2, abs=1)


@pytest.mark.slow
def test_prompts_that_come_from_the_cache_are_no_load():
    (_, short), (_, cached) = settled(), settled(prompt_tokens=2500, engine={"cached_share": 0.8})
    assert cached.last.knee_requests_per_second == pytest.approx(short.last.knee_requests_per_second, rel=0.1)


@seeds(2, quick=0)
def test_in_overload_the_growth_of_the_queue_shows_the_real_load(seed):
    world, chat = settled(seed=seed, startup_seconds=600, spec={"behavior": {"scaleUp": {"policies": [_AT_ONCE]}}})
    chat.rate = 45
    world.run(3)
    assert chat.last.app.reading.started_per_second < 32
    assert 17 <= chat.replicas <= 24
    world.run(7)
    assert max(counts(chat)) <= 25
    assert np.diff(counts(chat)).min() >= 0


_AT_ONCE = {"type": "Pods", "value": 40, "periodSeconds": 15}


@seeds(2, quick=0)
def test_a_slower_model_is_learned_within_minutes_of_its_rollout(seed):
    world, chat = settled(seed=seed, minutes=60)
    chat.engine, chat.engines = {"per_request_seconds": 0.004, "per_prompt_token_seconds": 0.0004}, {}
    world.run(30)
    assert late_share(chat, after_minutes=15) <= 0.05
    assert 8 <= chat.replicas <= 12


def test_an_objective_that_an_idle_engine_misses_buys_no_replicas():
    _, chat = settled(objectives=(first_token(), between_tokens("80ms")), minutes=15)
    assert max(counts(chat)) == 5
    assert chat.last.limit == Limit.REPLICAS_DO_NOT_HELP
    assert late_share(chat, chat.objectives[0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objectives", "binding"),
    [
        ((first_token("700ms"), between_tokens("400ms")), 0),
        ((first_token("10s"), between_tokens("150ms")), 1),
        ((first_token("10s"), sla(percentile=95, objective={"latency": "10s", "penaltyPerHour": 320})), 1),
    ],
)
def test_the_stricter_objective_binds_and_both_are_kept(objectives, binding):
    curves = {"slaRef": None, "slaRefs": [{"name": "first"}, {"name": "second"}]}
    world, chat = settled(objectives=objectives, spec=curves)
    world.run(20)
    assert [each.binds for each in objective_standings(chat.last)] == [place == binding for place in range(2)]
    assert late_share(chat) <= 0.05
    assert chat.replicas <= 9


@pytest.mark.slow
def test_a_smooth_curve_goes_with_a_step():
    smooth = {"midpoint": "200ms", "width": "15ms", "bestPerHour": 0, "worstPerHour": -320}
    _, chat = settled(objectives=(first_token(), sla(signal="InterTokenLatency", sigmoid=smooth)))
    assert 5 <= chat.replicas <= 7


def test_a_server_that_hangs_keeps_its_replicas_and_earns_nothing():
    world, chat = settled(minutes=8)
    before = chat.replicas
    hung = {"started_per_second": 0.0, "prompt_tokens_per_second": 0.0, "generated_tokens_per_second": 0.0}
    hung |= {"latest_prompt_tokens_per_second": 0.0, "first_token": None, "between_tokens": None}
    reading = replace(chat.last.app.reading, waiting=3.0, waiting_growth_per_second=0.0, **hung)
    chat.override["reading"] = reading
    world.run(10)
    assert set(counts(chat)) == {before}
    assert reading.value_per_hour(chat.objectives) == -640


def test_with_no_traffic_it_goes_to_its_minimum():
    world, chat = settled(minutes=8)
    chat.rate = 0
    world.run(12)
    assert chat.replicas == 1


@seeds(3, quick=0)
def test_gpus_do_not_pass_back_and_forth_between_equal_apps_in_a_full_pool(seed):
    slow = {"size": {GPU: 8}, "startup_seconds": 600, "rate": 11, "replicas": 4}
    search = BatchingServer("b/search", **slow)
    world, chat = settled(search, gpus=72, seed=seed, minutes=10, **slow)
    held = []
    for minute in range(120):
        swing = 0.1 * np.sin(2 * np.pi * minute / 20)
        chat.rate, search.rate = 11 * (1 + swing), 11 * (1 - swing)
        world.run(1)
        held += counts(chat)
    assert chat.replicas + search.replicas == 9
    assert np.count_nonzero(np.diff(held)) <= 2


@seeds(2, quick=0)
def test_production_takes_gpus_from_an_internal_model_and_gives_them_back(seed):
    cheap = first_token(penalty=40), between_tokens(penalty=40)
    internal = BatchingServer("b/internal", rate=10, replicas=4, objectives=cheap)
    world, chat = settled(internal, gpus=40, seed=seed)
    before = internal.replicas
    chat.rate = 18
    world.run(15)
    assert internal.replicas < before
    assert late_share(chat, after_minutes=6) <= 0.1
    chat.rate = 10
    world.run(20)
    assert internal.replicas >= before


def test_a_cheap_model_that_is_late_takes_replicas_that_are_worth_little_more_than_their_price():
    """It needs two more at 8 an hour, and they save it 30."""
    cheap = (between_tokens(penalty=30),)
    _, chat = settled(objectives=cheap, rate=16, replicas=4, minutes=15)
    assert late_share(chat, after_minutes=8) <= 0.1


class TestSavedLearning:
    """What is learned outlasts a restart, and damage to it costs only that."""

    @pytest.fixture
    def running(self):
        return settled(minutes=7)

    def restart(self, world, change=lambda arrays: arrays):
        saved = {key: change(dict(decode(encode(arrays)))) for key, arrays in world.decider.save().items()}
        world.decider = Decider(world.decider.timing, saved)

    def windows_seen(self, world):
        return next(float(array) for name, array in world.decider.save()["a/chat"].items() if "steps.windows" in name)

    def test_it_goes_on_after_a_restart_and_after_a_change_of_objectives(self, running):
        world, chat = running
        self.restart(world)
        world.run(1)
        chat.objectives = (between_tokens("150ms"),)
        world.run(1)
        assert world.decider.take_refusals() == {}
        assert self.windows_seen(world) > 8

    @pytest.mark.parametrize(("name", "value"), [("steps.logs", 1e6), ("response.lines", 0.0), ("mix.started", np.nan)])
    def test_damage_is_named_and_the_app_learns_afresh(self, running, name, value):
        world, chat = running
        before = chat.replicas
        self.restart(
            world, lambda saved: {key: np.full_like(a, value) if key.endswith(name) else a for key, a in saved.items()}
        )
        world.run(2)
        assert "does not fit the policy" in world.decider.take_refusals()["a/chat"]
        assert self.windows_seen(world) <= 2
        assert min(counts(chat)) >= before


@pytest.mark.parametrize(("waiting", "words"), [(1, "1 request"), (1.4, "1 request"), (1.6, "2 requests")])
def test_the_waiting_requests_are_counted_in_good_english(waiting, words):
    app = settled(minutes=2)[1].last.app
    queued = replace(app, reading=replace(app.reading, waiting=waiting))
    assert f", with {words} waiting," in TokenKind().describe_need(queued, 3)
