"""Seeded random events against the operator's own loops. Each write is checked as it is made."""

import math
import random
from contextlib import closing

from apportion_controller.kube.client import ApiError
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import sample_job
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Sample
from support.seeds import seeds
from support.specs import batch, resource
from support.virtual_cluster import POOL, new_cluster

WINDOW_SECONDS = 60
FAULTS = [
    [],
    Problem(Reason.PROMETHEUS_UNREACHABLE, "down"),
    Problem(Reason.QUERY_TIMED_OUT, "slow"),
    *([Sample({}, number)] for number in (math.nan, math.inf, -1, 1e308)),
    [Sample({"zone": "a"}, 1), Sample({"zone": "b"}, 1)],
]


class Mayhem:
    def __init__(self, store, seed):
        self.random = random.Random(seed)
        delays = {
            "startup_seconds": self.random.choice([0, 30, 90]),
            "termination_seconds": self.random.choice([0, 60]),
        }
        self.cores, self.suspended, self.refused = 24, False, set()
        self.cluster = new_cluster(store, self.cores, **delays)
        self.cluster.before_write = self.check
        self.doubtful_until, self.added, self.checked = {}, 0, {"up": 0, "down": 0, "job": 0}
        self.jobs_submitted = 0
        self.cluster.put(
            resource("SLACurve", "deadline", {"objective": {"latency": "5m", "penaltyPerHour": 9}}, "shop")
        )
        for _ in range(4):
            self.add_app()
        self.restart()

    def spec(self, name):
        return self.cluster.objects["managedapps"]["shop", name]["spec"]

    def annotations(self, name):
        return self.cluster.objects["managedapps"]["shop", name]["metadata"].get("annotations", {})

    def check(self, path, body):
        cluster, name = self.cluster, path.split("/")[-2]
        if "/jobs/" in path:
            assert not self.suspended
            assert cluster.millicores_held() + 1000 <= 1000 * self.cores
            self.checked["job"] += 1
        if "/scale" not in path:
            return
        if name in self.refused:
            raise ApiError(403, "refused")
        if "dryRun" in path:
            return
        spec, before, after = self.spec(name), cluster.replicas(name), body["spec"]["replicas"]
        pinned = self.annotations(name).get("apportion.dev/replicas")
        assert (spec["mode"], self.suspended, self.annotations(name).get("apportion.dev/paused")) == (
            "Active",
            False,
            None,
        )
        least, most = (int(pinned),) * 2 if pinned else (spec["minReplicas"], spec["maxReplicas"])
        if after > before:
            assert after <= most
            held, deployment = cluster.millicores_held(), cluster.objects["deployments"]["shop", name]
            deployment["spec"]["replicas"] = after
            assert cluster.millicores_held() <= max(1000 * self.cores, held)
            deployment["spec"]["replicas"] = before
        else:
            assert after >= least
            assert after == most or cluster.now >= self.doubtful_until.get(name, 0)
        self.checked["up" if after > before else "down"] += 1

    def names(self):
        return sorted(name for _, name in self.cluster.objects["managedapps"])

    def doubt(self, *names):
        self.doubtful_until |= dict.fromkeys(names, self.cluster.now + 15 + WINDOW_SECONDS)

    def add_app(self, _=None):
        name, pick, self.added = f"app{self.added}", self.random.choice, self.added + 1
        objective = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": pick([0.5, 5, 50])}}
        sla, rate = pick([(objective, 30), (objective, 30), (batch((0, 0), (20, pick([2, 40]))), None)])
        self.cluster.add_app(name, 1, sla, rate, pick(["500m", "1", "1700m"]), minReplicas=pick([1, 2]))
        self.doubt(name)

    def remove_app(self, name):
        if len(self.names()) > 3:
            for pod in self.cluster.pods_of(name):  # Once it has left the pool, its pods are no longer the pool's.
                self.cluster.remove("pods", "shop", pod["metadata"]["name"])
            self.cluster.remove_app(name)

    def restart(self, _=None):
        self.cluster.start_operator()
        self.doubt(*self.names())

    def stall(self, _):
        self.cluster.now += 600
        self.doubt(*self.names())

    def load(self, name):
        if traffic := self.cluster.traffic.get(name):
            traffic.rate = self.random.choice([0, 5, 60, 250])

    def break_data(self, name):
        if traffic := self.cluster.traffic.get(name):
            traffic.fault = None if traffic.fault is not None else self.random.choice(FAULTS)

    def resize_pool(self, _):
        self.cores, self.suspended = self.random.choice([8, 16, 24, 40]), self.random.random() < 0.1
        self.cluster.edit(
            "capacitypools", "", POOL, {"spec": {"capacity": {"cpu": self.cores}, "suspend": self.suspended}}
        )

    def edit_app(self, name):
        least, mode = self.random.randint(1, 4), self.random.choice(["Active"] * 4 + ["Shadow"])
        spec = {"minReplicas": least, "maxReplicas": least + self.random.choice([0, 3, 16]), "mode": mode}
        self.cluster.edit("managedapps", "shop", name, {"spec": spec})

    def override(self, name):
        pick = self.random.choice
        notes = {
            "apportion.dev/replicas": pick([None, None, "0", "7"]),
            "apportion.dev/paused": pick([None] * 4 + ["true"]),
        }
        self.cluster.edit("managedapps", "shop", name, {"metadata": {"annotations": notes}})

    def scale_by_hand(self, name):
        self.cluster.edit("deployments", "shop", name, {"spec": {"replicas": self.random.randint(0, 6)}}, "kubectl")

    def surge(self, name):
        self.cluster.edit("deployments", "shop", name, {"status": {"surge": self.random.choice([0, 0, 2])}})

    def lose_pod(self, name):
        for pod in self.cluster.pods_of(name)[:2]:
            self.cluster.remove("pods", "shop", pod["metadata"]["name"])

    def refuse_writes(self, name):
        self.refused ^= {name}

    def submit_jobs(self, _):
        self.jobs_submitted += 3
        for number in range(3):
            job = sample_job("shop", f"job-{self.cluster.now:.0f}-{number}", POOL, "class", 1, cpu="1")
            job["metadata"]["annotations"] = {"apportion.dev/sla": "deadline"} if number else {}
            self.cluster.put(job)

    def run(self, ticks):
        common = [self.load, self.load, self.load, self.break_data, self.break_data, self.resize_pool, self.edit_app]
        rare = [self.add_app, self.remove_app, self.restart, self.stall, self.override, self.scale_by_hand]
        events = common * 2 + rare + [self.surge, self.lose_pod, self.refuse_writes, self.submit_jobs]
        for _ in range(ticks):
            if self.random.random() < 0.4:
                self.random.choice(events)(self.random.choice(self.names()))
            self.cluster.run(1)
            self.doubt(*(name for name, traffic in self.cluster.traffic.items() if traffic.fault is not None))


@seeds(12, quick=1)
def test_floors_hold_the_pool_is_never_overdrawn_and_bad_data_never_scales_down(tmp_path, seed):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        mayhem = Mayhem(store, seed)
        cluster = mayhem.cluster
        mayhem.run(400)
        assert min(mayhem.checked["up"], mayhem.checked["down"]) >= 3

        # With room and the right to write, every floor is reached, even without data.
        mayhem.cores, mayhem.suspended, mayhem.refused = 900, False, set()
        cluster.edit("capacitypools", "", POOL, {"spec": {"capacity": {"cpu": 900}, "suspend": False}})
        for name in mayhem.names():
            cluster.edit("managedapps", "shop", name, {"metadata": {"annotations": None}, "spec": {"mode": "Active"}})
        cluster.run(45)
        for name in mayhem.names():
            left_at_zero = cluster.condition(name, "Ready")["reason"] == "ScaledToZero"
            assert left_at_zero or cluster.replicas(name) >= mayhem.spec(name)["minReplicas"]
        assert not cluster.all("jobs")
        assert mayhem.checked["job"] == mayhem.jobs_submitted > 0
        rewards = [row.reward_per_hour for row in store.read()]
        assert len(rewards) > 400
        assert all(map(math.isfinite, rewards))
