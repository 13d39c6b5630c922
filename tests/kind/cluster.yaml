# The same two worker pools as the local cluster has.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
networking:
  apiServerAddress: 127.0.0.1
nodes:
- role: control-plane
- role: worker
  labels: {pool: a}
- role: worker
  labels: {pool: b}
