# An app whose manifests set spec.replicas, and which Apportion scales.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop, namespace: argocd}
spec:
  project: default
  source: {repoURL: "https://git.example.com/shop.git", targetRevision: main, path: deploy}
  destination: {server: "https://kubernetes.default.svc", namespace: shop}
  ignoreDifferences:
  - {group: apps, kind: Deployment, name: checkout, jsonPointers: [/spec/replicas]}
  syncPolicy:
    automated: {selfHeal: true}
    # Without this the difference is only hidden, and each sync still resets the count.
    syncOptions: [RespectIgnoreDifferences=true]
