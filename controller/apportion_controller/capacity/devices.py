"""Add the devices that pods claim through dynamic resource allocation to what they hold, and to what nodes offer."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from apportion_controller.capacity.sizes import accelerators
from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.nodes import Node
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


def nodes_with_devices(cache: Cache, nodes: Mapping[str, Node], pods: Mapping[Key, Pod]) -> Mapping[str, Node]:
    """A node offers the GPUs that a driver lists for it, as those of the class that has the driver's name.

    That may be too many, as when the driver also lists parts of GPUs. The scheduler then has the last word.
    """
    slices = [found for found in cache.device_slices.snapshot().values() if accelerators({found.driver: 1})]
    uncountable = {found.driver for found in slices if found.node is None}
    newest = {(found.driver, found.pool): found.generation for found in sorted(slices, key=lambda s: s.generation)}
    listed: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for found in slices:
        if found.driver not in uncountable and found.generation == newest[found.driver, found.pool]:
            listed[found.node][_extended_name(cache, found.driver)] += found.devices
    if not (names := {name for node in nodes if node in listed for name in listed[node]}):
        return nodes
    # A driver that restarts withdraws its slices, while its GPUs go on serving.
    held: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for pod in pods.values():
        if pod.claims:
            held[pod.node].update({name: pod.size.get(name, 0) for name in names})
    offered = {name: listed[name] | held[name] | Counter(node.allocatable) for name, node in nodes.items()}
    return {name: replace(node, allocatable={**node.allocatable, **offered[name]}) for name, node in nodes.items()}


def _devices(cache: Cache, namespace: str, uses: list[ClaimReference]) -> Resources:
    devices = Counter[str]()
    for use in uses:
        found = cache.claims.get(namespace, use.claim or "") or cache.claim_templates.get(namespace, use.template or "")
        for device_class, count in (found or {}).items():
            devices.update(dict.fromkeys(_names_of(cache, device_class), count))
    return devices


def _names_of(cache: Cache, device_class: str) -> set[str]:
    """A pool may name the class, or the extended resource that stands for it: nvidia.com/gpu for gpu.nvidia.com."""
    return {device_class, _extended_name(cache, device_class)}


def _extended_name(cache: Cache, device_class: str) -> str:
    device, _, vendor = device_class.partition(".")
    by_convention = f"{vendor}/{device}" if vendor else device_class
    return cache.device_classes.get("", device_class) or by_convention
