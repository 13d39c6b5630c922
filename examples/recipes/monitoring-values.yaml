# Values for Apportion's chart. kube-prometheus-stack takes only what has the name of its own release as a label.
monitoring:
  serviceMonitor: {enabled: true, labels: {release: kube-prometheus-stack}}
  rules: {enabled: true, labels: {release: kube-prometheus-stack}}
  dashboard: {enabled: true}
