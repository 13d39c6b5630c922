# The same two worker pools as the local cluster has.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
networking:
  apiServerAddress: 127.0.0.1
# The image is the one that kind 0.31.0 lists for the local cluster's version of Kubernetes.
nodes:
- role: control-plane
  image: &node kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
- role: worker
  image: *node
  labels: {pool: a}
- role: worker
  image: *node
  labels: {pool: b}
