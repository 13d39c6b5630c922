# Values for prometheus-adapter's chart. One rule serves the HPAs of all apps.
prometheus: {url: "http://prometheus.monitoring", port: 9090}
rules:
  external:
  - seriesQuery: apportion_recommended_replicas
    resources:
      # The label `namespace` is the operator's own.
      overrides: {app_namespace: {resource: namespace}}
    # An HPA adds up what it is given, and after a fail-over Prometheus may briefly have two leaders' series.
    metricsQuery: max by (app_name) (<<.Series>>{<<.LabelMatchers>>})
