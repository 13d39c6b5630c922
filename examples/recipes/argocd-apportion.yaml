# Apportion itself. It has no finalizer and does not prune: deleting a CRD deletes every resource of its kind.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: apportion, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/apportion.git
    targetRevision: main
    path: charts/apportion
    helm:
      valuesObject:
        image: {repository: example.com/apportion}
  destination: {server: "https://kubernetes.default.svc", namespace: apportion-system}
  syncPolicy:
    automated: {selfHeal: true}
    syncOptions: [CreateNamespace=true]
