"""One objective, 99 % of checkout's requests within 250 ms, in each format that `import` reads."""

HISTOGRAM, APP = "request_seconds", 'app="checkout"'


def fast(labels=APP, le="0.25", histogram=HISTOGRAM):
    return f'{histogram}_bucket{{le="{le}",{labels}}}'


def every(labels=APP, histogram=HISTOGRAM):
    return f"{histogram}_count{{{labels}}}"


def rate(selector):
    return f"sum(rate({selector}[{{{{ .window }}}}]))"


def manifest(api_version, kind, spec, name="speed", namespace="shop"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def pyrra_with(indicator, target="99", **metadata):
    spec = {"target": target, "window": "4w", "indicator": indicator}
    return manifest("pyrra.dev/v1alpha1", "ServiceLevelObjective", spec, **metadata)


def pyrra(labels=APP, le="0.25", histogram=HISTOGRAM, grouping=(), success=None, **fields):
    metrics = {"success": success or fast(labels, le, histogram), "total": every(labels, histogram)}
    latency = {role: {"metric": metric} for role, metric in metrics.items()} | {"grouping": list(grouping)}
    return pyrra_with({"latency": latency}, **fields)


def sloth(sli=None, service="cashier", **metadata):
    sli = sli or {"events": {"errorQuery": f"{rate(every())} - {rate(fast())}", "totalQuery": rate(every())}}
    spec = {"service": service, "slos": [{"name": "speed", "objective": 99, "sli": sli}]}
    return manifest("sloth.slok.dev/v1", "PrometheusServiceLevel", spec, **metadata)


def sloth_file():
    events = {"error_query": f"(\n{rate(every())}\n-\n{rate(fast())}\n)", "total_query": rate(every())}
    return {"version": "prometheus/v1"} | sloth({"events": events})["spec"]


def source(query):
    return {"metricSource": {"type": "Prometheus", "spec": {"query": query}}}


def openslo(indicator, *objectives):
    given = {"indicatorRef": indicator} if isinstance(indicator, str) else {"indicator": {"spec": indicator}}
    return manifest("openslo/v1", "SLO", given | {"objectives": list(objectives) or [{"target": 0.99}]})
