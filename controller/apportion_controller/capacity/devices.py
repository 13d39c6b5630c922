"""Add the devices that pods claim through dynamic resource allocation to what they hold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.pod_specs import ClaimReference
from apportion_controller.kube.pods import Pod
from apportion_models.units import Resources


def pods_with_devices(cache: Cache) -> Mapping[Key, Pod]:
    """Every pod of the cluster. A claim that pods share counts once, with the first of them by name."""
    pods, counted = dict(cache.pods.snapshot()), set[Key]()
    for key in sorted(key for key, pod in pods.items() if pod.claims):
        namespace, pod = key[0], pods[key]
        shared = {(namespace, use.claim or "") for use in pod.claims if use.template is None} - counted
        if not pod.placed:
            shared = set()
        counted |= shared
        uses = [use for use in pod.claims if use.template or (namespace, use.claim) in shared]
        size = Counter(pod.size) + Counter(_devices(cache, namespace, uses))
        pods[key] = replace(pod, size=size, altered=pod.altered or bool(shared))
    return pods


def template_with_devices(cache: Cache, namespace: str, template: Pod) -> Pod:
    """One more pod takes only the claims that are made for it."""
    if not (uses := [use for use in template.claims if use.template]):
        return template
    return replace(template, size=Counter(template.size) + Counter(_devices(cache, namespace, uses)))


def _devices(cache: Cache, namespace: str, uses: list[ClaimReference]) -> Resources:
    devices = Counter[str]()
    for use in uses:
        found = cache.claims.get(namespace, use.claim or "") or cache.claim_templates.get(namespace, use.template or "")
        for device_class, count in (found or {}).items():
            devices.update(dict.fromkeys(_names_of(cache, device_class), count))
    return devices


def _names_of(cache: Cache, device_class: str) -> set[str]:
    """A pool may name the class, or the extended resource that stands for it: nvidia.com/gpu for gpu.nvidia.com."""
    device, _, vendor = device_class.partition(".")
    by_convention = f"{vendor}/{device}" if vendor else device_class
    return {device_class, cache.device_classes.get("", device_class) or by_convention}
