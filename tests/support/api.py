"""Use any cluster over one HTTP connection pool. Each kubectl would cost a seventh of a second of CPU."""

import json

from kubernetes import client, config

from apportion_controller.kube.cache import api_path
from apportion_models.specs import API_VERSION

# By the names that kubectl takes.
NAMESPACED = {
    "cronjob": ("batch/v1", "cronjobs"),
    "deploy": ("apps/v1", "deployments"),
    "events": ("v1", "events"),
    "hpa": ("autoscaling/v2", "horizontalpodautoscalers"),
    "jobs": ("batch/v1", "jobs"),
    "lease": ("coordination.k8s.io/v1", "leases"),
    "mapp": (API_VERSION, "managedapps"),
    "pods": ("v1", "pods"),
    "quota": ("v1", "resourcequotas"),
    "rs": ("apps/v1", "replicasets"),
    "sa": ("v1", "serviceaccounts"),
    "scalingmodel": (API_VERSION, "scalingmodels"),
    "slacurve": (API_VERSION, "slacurves"),
    "sts": ("apps/v1", "statefulsets"),
}
CLUSTER_WIDE = {
    "capacitypool": (API_VERSION, "capacitypools"),
    "clusterrole": ("rbac.authorization.k8s.io/v1", "clusterroles"),
    "clusterrolebinding": ("rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    "namespace": ("v1", "namespaces"),
    "nodes": ("v1", "nodes"),
    "priorityclass": ("scheduling.k8s.io/v1", "priorityclasses"),
    "resourceslices": ("resource.k8s.io/v1", "resourceslices"),
    "routingmodel": (API_VERSION, "routingmodels"),
    "site": (API_VERSION, "placementsites"),
}
OUR_KINDS = [kind for kind, (version, _) in (NAMESPACED | CLUSTER_WIDE).items() if version == API_VERSION]


class NotFound(LookupError):
    pass


class Refused(OSError):
    pass


def path_of(target, namespace=""):
    """`target` is a kind, or kind/name. Without a namespace, a kind is listed in all of them."""
    kind, _, name = target.partition("/")
    return api_path(*(NAMESPACED | CLUSTER_WIDE)[kind], namespace if kind in NAMESPACED else "", name)


class Api:
    def __init__(self, kubeconfig):
        configuration = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=configuration)
        configuration.connection_pool_maxsize = 32  # Each watch holds one.
        self._client = client.ApiClient(configuration)
        self._resources = {}

    def open(self, path, method="GET", timeout_seconds=60, body=None, media_type=None, **query):
        """The reply, of which nothing has been read yet."""
        headers = {"Content-Type": media_type} if media_type else {}
        request = self._client.param_serialize(
            method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
        )
        reply = self._client.call_api(*request, _request_timeout=timeout_seconds).response
        if reply.status >= 300:
            raise (NotFound if reply.status == 404 else Refused)(f"{method} {path}: {reply.data.decode()}")
        return reply

    def text(self, path, **query):
        return self.open(path, **query).data.decode()

    def get(self, target, namespace="", **query):
        return json.loads(self.text(path_of(target, namespace), **query))

    def items(self, kind, namespace="", **query):
        return self.get(kind, namespace, **query)["items"]

    def apply(self, documents):
        """As `kubectl apply --server-side --force-conflicts` does, and under its name."""
        for document in documents:
            version, metadata = document["apiVersion"], document["metadata"]
            found = self._resource(version, document["kind"])
            namespace = metadata.get("namespace", "default") if found["namespaced"] else ""
            path = api_path(version, found["name"], namespace, metadata["name"])
            self._patch(path, document, "application/apply-patch+yaml", fieldManager="kubectl", force="true")

    def patch(self, target, namespace, changes):
        """As `kubectl patch --type=merge` does, and under its name."""
        self._patch(path_of(target, namespace), changes, "application/merge-patch+json", fieldManager="kubectl-patch")

    def _patch(self, path, body, media_type, **query):
        self.text(path, method="PATCH", body=body, media_type=media_type, fieldValidation="Strict", **query)

    def _resource(self, api_version, kind):
        """What the server's discovery says of a kind: its plural name, and whether it is namespaced."""
        if (api_version, kind) not in self._resources:
            listed = json.loads(self.text(api_path(api_version, "")))["resources"]
            self._resources |= {(api_version, one["kind"]): one for one in listed if "/" not in one["name"]}
        return self._resources[api_version, kind]

    def delete(self, target, namespace="", **query):
        """A kind alone deletes all of that kind. It does not wait."""
        self.text(path_of(target, namespace), method="DELETE", propagationPolicy="Background", **query)

    def delete_our_resources(self):
        for kind in OUR_KINDS:
            for namespace in {found["metadata"].get("namespace", "") for found in self.items(kind)}:
                self.delete(kind, namespace)
