"""`apportion import` on the objectives of Pyrra, Sloth and OpenSLO."""

import pytest
import yaml

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.convert import convert
from apportion.commands.importing.notes import Notes, grouped
from apportion.inputs.manifests import Document
from support.command import apportion
from support.slos import (
    APP,
    HISTOGRAM,
    every,
    fast,
    manifest,
    openslo,
    pyrra,
    pyrra_with,
    rate,
    sloth,
    sloth_file,
    source,
)

P99 = {"percentile": 99, "objective": {"latency": "250ms", "penaltyPerHour": 10}}
OWN = {"histogram": HISTOGRAM, "matchLabels": {"app": "checkout"}}
RATIO = {"ratioMetric": {"good": source(fast()), "total": source(every())}}
QUANTILE = f"histogram_quantile(0.99, sum by (le) (rate({HISTOGRAM}_bucket{{{APP}}}[5m])))"
NATIVE = f"{HISTOGRAM}{{{APP}}}"


def hpa(name="checkout", namespace="shop"):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 12}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", spec, name, namespace)


def keda(*triggers):
    spec = {"scaleTargetRef": {"name": "checkout"}, "minReplicaCount": 1, "triggers": list(triggers)}
    return manifest("keda.sh/v1alpha1", "ScaledObject", spec)


def deployment(name, label, replicas=3):
    pod = {"containers": [{"name": "c", "resources": {"requests": {"cpu": "2"}}}]}
    template = {"metadata": {"labels": {"app": label}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": label}}, "template": template}
    return manifest("apps/v1", "Deployment", spec, name)


def imported(*bodies, **choices):
    """The specs of the curves and of the apps, by NAMESPACE/NAME, and the notes."""
    results = convert([Document("in.yaml", body) for body in bodies], Choices(**choices), general := Notes())
    specs = {"SLACurve": {}, "ManagedApp": {}}
    for each in (resource for result in results for resource in result.resources):
        specs[each["kind"]]["{namespace}/{name}".format_map({"namespace": ""} | each["metadata"])] = each["spec"]
    return *specs.values(), "\n".join(grouped(general, [(result.name, result.notes) for result in results]))


def threshold(query, value, op="lte"):
    return openslo({"thresholdMetric": source(query)}, {"op": op, "value": value, "target": 0.9})


def raw(query):
    return sloth({"raw": {"errorRatioQuery": query}})


def followers(*bodies, **choices):
    _, apps, _ = imported(*bodies, **choices)
    return [name for name, spec in apps.items() if "histogram" in spec["metrics"]]


@pytest.mark.parametrize(
    "slos",
    [
        [pyrra()],
        [pyrra(success=rf'{HISTOGRAM}_bucket{{{APP},le=~"0\\.25|0.250"}}')],
        [sloth()],
        [sloth_file()],
        [raw(f"1 - ({rate(fast())} / ({rate(every())} > 0)) or vector(0)")],
        [raw(f"({rate(fast(le='+Inf'))} - ignoring(le) {rate(fast())}) / {rate(every())}")],
        [openslo(RATIO)],
        [openslo(RATIO, {"targetPercent": 99})],
        [openslo({"ratioMetric": {"bad": source(f"{every()} - {fast()}"), "total": source(every())}})],
        [openslo({"ratioMetric": {"rawType": "success", "raw": source(f"{fast()} / {every()}")}})],
        [openslo("speed"), manifest("openslo/v1", "SLI", RATIO)],
        [openslo({}, {"target": 0.99, "ratioMetrics": {"good": {"query": fast()}, "total": {"query": every()}}})],
        [threshold(QUANTILE, 0.25)],
        [threshold(f"1000 * ({QUANTILE})", 250, "lt")],
    ],
)
def test_every_way_to_write_an_objective_gives_the_same_app(slos):
    curves, apps, notes = imported(*slos, hpa())
    assert curves == {"shop/checkout": P99}
    assert apps["shop/checkout"]["metrics"] == OWN
    assert "by its label app" in notes
    assert "Skipped" not in notes


@pytest.mark.parametrize(
    "slo",
    [
        pyrra_with({"latencyNative": {"latency": "250ms", "total": {"metric": NATIVE}}}),
        raw(f"1 - histogram_fraction(0, 0.25, {rate(NATIVE)})"),
        raw(f"histogram_fraction(0.25, +Inf, {rate(NATIVE)})"),
        threshold(f"histogram_quantile(0.99, {rate(NATIVE)})", 0.25),
    ],
)
def test_a_native_histogram_is_read_as_one(slo):
    curves, apps, _ = imported(slo, hpa())
    assert (curves["shop/checkout"], apps["shop/checkout"]["metrics"]) == (P99, OWN | {"native": True})


def test_a_limit_on_the_mean_has_no_percentile():
    curves, _, _ = imported(threshold(f"{rate(f'{HISTOGRAM}_sum{{{APP}}}')} / {rate(every())}", 2), hpa())
    assert curves["shop/checkout"] == {"objective": {"latency": "2s", "penaltyPerHour": 10}}


FAILURES = {"failures": {"label": "code", "regex": "5.."}}
MESH = 'destination_workload="checkout",destination_workload_namespace="shop"'
ISTIO = {"histogram": "istio_request_duration_milliseconds", "le": "250"}


@pytest.mark.parametrize(
    ("slo", "metrics", "words"),
    [
        (
            pyrra(le="250", histogram="request_ms"),
            OWN | {"histogram": "request_ms", "unit": "milliseconds"},
            "stricter",
        ),
        (pyrra(histogram="request_time"), OWN | {"histogram": "request_time"}, "its name does not say"),
        (
            pyrra(f'{APP},handler!~"/a|/b",path!="/c.json",code!="404"'),
            OWN
            | {
                "exclude": [
                    {"label": "code", "regex": "404"},
                    {"label": "handler", "regex": "/a|/b"},
                    {"label": "path", "regex": r"/c\.json"},
                ]
            },
            "stricter",
        ),
        (pyrra(f'{APP},code!~"5.."'), OWN | FAILURES, "became metrics.failures"),
        (pyrra(success=fast(f'{APP},code!~"5.."')), OWN | FAILURES, "became metrics.failures"),
        *((pyrra(f'{APP},code!~"{codes}"'), OWN | FAILURES, "failures") for codes in ("4..|5..", "[45]..", "(4|5)..")),
        (pyrra(f'{APP},code="200"'), OWN, "failed requests are load too"),
        (pyrra(f'{APP},verb=~"GET|LIST"'), OWN, 'verb=~"GET|LIST"'),
        (pyrra(grouping=["handler"]), OWN, "judged together"),
        (pyrra('pod=~"checkout-.*"'), {"histogram": HISTOGRAM}, "No label from the SLO names the workload"),
        (pyrra(f'{APP},namespace="shop"', namespace="monitoring"), OWN, "stricter"),
        (pyrra(f'{APP},exported_namespace="shop"'), OWN | {"namespaceLabel": "exported_namespace"}, "stricter"),
        (pyrra(f'{MESH},reporter="destination"', **ISTIO), {"preset": "istio"}, "stricter"),
        (
            pyrra(f'{MESH},reporter="source"', **ISTIO),
            {
                "histogram": ISTIO["histogram"],
                "unit": "milliseconds",
                "matchLabels": {"destination_workload": "checkout", "reporter": "source"},
                "namespaceLabel": "destination_workload_namespace",
            },
            "stricter",
        ),
        (
            pyrra('ingress="checkout",service="front"', histogram="nginx_ingress_controller_request_duration_seconds"),
            {"preset": "ingress-nginx", "reportedAs": "front", "matchLabels": {"ingress": "checkout"}},
            "by its label ingress",
        ),
    ],
)
def test_the_selector_becomes_the_metrics(slo, metrics, words):
    curves, apps, notes = imported(slo, hpa())
    assert (curves["shop/checkout"], apps["shop/checkout"]["metrics"]) == (P99, metrics)
    assert words in notes


@pytest.mark.parametrize(
    ("slo", "words"),
    [
        (pyrra_with({"ratio": {"errors": {"metric": "e"}, "total": {"metric": "t"}}}), "not a latency objective"),
        (raw(rate('requests_total{code=~"5.."}')), "not a latency objective"),
        (pyrra(histogram="response_size_bytes"), "not a latency objective"),
        (threshold("queue_depth", 5), "not a latency objective"),
        (pyrra(success=f"{HISTOGRAM}_bucket{{{APP}}}"), "has no le="),
        (pyrra(success='job:request:rate5m{le="1"}'), "recording rule"),
        (pyrra(success='rpc_microseconds_bucket{le="500"}'), "only seconds and milliseconds"),
        (threshold("histogram_quantile(0.9, rate(rpc_ns_bucket[5m]))", 500), "only seconds and milliseconds"),
        (pyrra(le="fast"), "not one latency"),
        (pyrra(le="1e9"), "to a day"),
        (pyrra(target="0.99"), "target is 0.99 %"),
        (pyrra(target="100"), "below 100"),
        (pyrra(target="99,5"), "is no number"),
        (pyrra(success="a{"), "cannot be read as PromQL"),
        (pyrra(success="(" * 5000), "longer than"),
        (pyrra(success="(" * 999 + "a" + ")" * 999), "nested too deeply"),
        (pyrra(f'{APP},path!~"{"a" * 1100}"'), "metrics.exclude.0.regex"),
        (pyrra_with({"latencyNative": {"latency": 5}}), "not a duration"),
        (raw(f"{rate(fast())} / {rate(every())}"), "fast requests as the bad ones"),
        (raw(f"1 - ({fast()} + {fast(le='1')}) / 2 / {every()}"), "several buckets"),
        (sloth({"plugin": {"id": "x"}}), "plugin"),
        (sloth() | {"spec": []}, "lists no objectives"),
        (openslo("absent"), "'absent', which was not seen"),
        (openslo({"thresholdMetric": {"metricSource": {"type": "Any"}}}, {"op": "lt", "value": 1}), "has no PromQL"),
        (threshold(QUANTILE, 1, "gt"), "no upper limit"),
    ],
)
def test_an_slo_of_no_use_is_skipped_with_its_reason_and_changes_nothing(slo, words):
    *resources, notes = imported(slo, hpa())
    assert resources == list(imported(hpa())[:2])
    assert words in notes.partition("\n\n")[0]


@pytest.mark.parametrize(
    ("bodies", "expected"),
    [
        ([pyrra(), hpa(), hpa(namespace="staging"), hpa("cart")], ["shop/checkout"]),
        ([pyrra(namespace="monitoring"), hpa()], ["shop/checkout"]),
        ([pyrra(namespace="staging"), hpa(), hpa("cart", "staging")], []),
        ([pyrra(f'{APP},namespace="staging"'), hpa()], []),
        ([pyrra('job="staging/checkout"'), hpa(), hpa(namespace="staging")], ["staging/checkout"]),
        ([pyrra(), hpa(namespace=None)], ["/checkout"]),
        ([pyrra(), hpa("till"), deployment("till", "checkout")], ["shop/till"]),
        ([pyrra('job="metrics"', name="cart-http-latency"), hpa("cart")], ["shop/cart"]),
        ([pyrra('app="cart-api"', name="cart-api-latency"), hpa("cart")], []),
        ([pyrra('job="traefik"', histogram="traefik_service_request_duration_seconds"), hpa("traefik")], []),
        ([sloth(), hpa("cashier")], ["shop/cashier"]),
        ([pyrra('app=~"checkout|cart"'), hpa(), hpa("cart"), hpa("mail")], ["shop/checkout", "shop/cart"]),
        ([pyrra('tier="web"', grouping=["app"]), hpa(), hpa("cart"), hpa("a", "b")], ["shop/checkout", "shop/cart"]),
    ],
)
def test_an_slo_finds_its_workloads_and_no_others(bodies, expected):
    assert followers(*bodies) == expected


@pytest.mark.parametrize("slo", [pyrra('app=~"checkout|cart"'), pyrra("", grouping=["app"])])
def test_each_workload_of_a_shared_slo_gets_its_own_series(slo):
    _, apps, _ = imported(slo, hpa(), hpa("cart"))
    assert [app["metrics"]["matchLabels"] for app in apps.values()] == [{"app": "checkout"}, {"app": "cart"}]


def test_an_slo_that_fits_two_workloads_is_given_to_neither():
    bodies = pyrra(namespace="monitoring"), hpa(), hpa(namespace="staging")
    assert followers(*bodies) == []
    assert "could be about shop/checkout or staging/checkout" in imported(*bodies)[2]


def test_several_slos_on_the_same_requests_become_several_curves():
    narrow, lax = pyrra(f'{APP},handler="/pay"', name="pay"), pyrra(le="5", name="lax")
    curves, apps, notes = imported(narrow, lax, pyrra(), pyrra(le="1", target="99.9"), hpa())
    assert {name: curve["objective"]["latency"] for name, curve in curves.items()} == {
        "shop/checkout-p99": "250ms",
        "shop/checkout-p99-9": "1s",
    }
    assert apps["shop/checkout"]["slaRefs"] == [{"name": "checkout-p99"}, {"name": "checkout-p99-9"}]
    assert "shop/pay: It judges other requests" in notes
    assert "shop/lax: Its app follows Pyrra shop/speed" in notes


def test_a_queue_keeps_its_signal_and_a_schedule_carries_over():
    _, apps, notes = imported(pyrra(), keda({"type": "redis", "metadata": {"listName": "orders"}}))
    assert "queue" in apps["shop/checkout"]["metrics"]
    assert "scaled on a queue" in notes
    hours = {"start": "0 8 * * *", "end": "0 18 * * *", "timezone": "UTC", "desiredReplicas": "3"}
    _, apps, _ = imported(pyrra(), keda({"type": "cron", "metadata": hours}))
    assert (apps["shop/checkout"]["metrics"], len(apps["shop/checkout"]["schedules"])) == (OWN, 1)


def test_an_slo_on_tokens_replaces_that_curve_of_a_model_server():
    curves, apps, notes = imported(pyrra(le="1", histogram="vllm:time_to_first_token_seconds"), hpa())
    objective = {"latency": "1s", "penaltyPerHour": 1000}
    assert curves["shop/checkout-first-token"] == {
        "signal": "TimeToFirstToken",
        "percentile": 99,
        "objective": objective,
    }
    assert "shop/checkout-between-tokens" in curves
    assert apps["shop/checkout"]["metrics"] == {"preset": "vllm"}
    assert "--first-token" not in notes


def test_options_come_before_an_slo():
    *resources, notes = imported(pyrra(), hpa(), latency="1s")
    assert resources == list(imported(hpa(), latency="1s")[:2])
    assert "comes first" in notes
    curves, apps, _ = imported(pyrra(), hpa(), preset="istio")
    assert (curves["shop/checkout"], apps["shop/checkout"]["metrics"]) == (P99, {"preset": "istio"})


def test_an_slo_alone_gives_its_curve_and_a_block_to_paste():
    curves, apps, notes = imported(pyrra(), sloth_file())
    assert (curves, apps) == ({"shop/speed": P99, "/cashier-speed": P99}, {})
    assert '{"histogram": "request_seconds", "matchLabels": {"app": "checkout"}}' in notes
    curves, _, _ = imported(openslo(RATIO, {"target": 0.99}, {"target": 0.999}))
    assert list(curves) == ["shop/speed-p99-250ms", "shop/speed-p99-9-250ms"]


def test_a_lone_curve_is_priced_by_its_workload_if_that_is_there():
    curves, _, _ = imported(pyrra(), deployment("checkout", "checkout"), tier="high")
    assert curves["shop/speed"]["objective"]["penaltyPerHour"] == 100 * 3 * 0.08
    assert "taken to have up to 10 replicas" in imported(pyrra(), tier="high")[2]


def test_what_exists_is_not_overwritten():
    ours = "apportion.dev/v1alpha1"
    curves, _, notes = imported(pyrra(), manifest(ours, "SLACurve", P99))
    assert not curves
    assert "shop/speed is taken" in notes
    curves, _, notes = imported(pyrra(), hpa(), manifest(ours, "ManagedApp", hpa()["spec"]))
    assert not curves
    assert "Its workload has a ManagedApp already" in notes


def test_a_folder_with_sloths_plain_file_becomes_resources_that_pass_the_check(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    (folder / "slos.yml").write_text(yaml.safe_dump(sloth_file()))
    (folder / "hpa.yaml").write_text(yaml.safe_dump(hpa()))
    done = apportion("import", folder, "--tier=low")
    assert "Converted 1 autoscaler and 1 SLO" in done.stderr
    (folder / "apps.yaml").write_text(done.stdout)
    assert "0 errors and 0 warnings" in apportion("check", "--offline", folder).stdout
