"""What the operator keeps about devices that pods claim through dynamic resource allocation."""

from collections import Counter
from typing import NamedTuple, Self

from apportion_controller.kube.client import Json
from apportion_models.units import MAX_REQUESTED_AMOUNT, Resources


def parse_claim(body: Json) -> Resources:
    """By device class: what a ResourceClaim was given, or else what it asks for."""
    results = body.get("status", {}).get("allocation", {}).get("devices", {}).get("results")
    if not results:
        return _asked_for(body["spec"])
    classes = {name: way["deviceClassName"] for ways in _requests(body["spec"]) for name, way in ways.items()}
    return Counter(classes[result["request"]] for result in results if result["request"] in classes)


def parse_claim_template(body: Json) -> Resources:
    return _asked_for(body["spec"]["spec"])


def parse_device_class(body: Json) -> str | None:
    """The extended resource, such as nvidia.com/gpu, that stands for the class's devices."""
    name: str | None = body["spec"].get("extendedResourceName")
    return name


class DeviceSlice(NamedTuple):
    """A ResourceSlice: some of the devices that a driver offers."""

    driver: str
    node: str | None
    """None if its devices cannot be counted by node, since several nodes or several claims may share one."""
    pool: str
    generation: int
    """Only the newest slices of a pool are valid."""
    devices: int

    @classmethod
    def parse(cls, body: Json) -> Self:
        spec, devices = body["spec"], body["spec"].get("devices") or ()
        shared = any(device.get("allowMultipleAllocations") for device in devices)
        node = None if shared else spec.get("nodeName")
        return cls(spec["driver"], node, spec["pool"]["name"], spec["pool"].get("generation", 0), len(devices))


def _requests(spec: Json) -> list[dict[str, Json]]:
    """For each request, the ways of meeting it by name, best first. One that only monitors devices takes none."""
    return [
        {f"{request['name']}/{way['name']}": way for way in request.get("firstAvailable") or ()}
        or {request["name"]: request["exactly"]}
        for request in spec.get("devices", {}).get("requests") or ()
        if not request.get("exactly", {}).get("adminAccess")
    ]


def _asked_for(spec: Json) -> Resources:
    """A request for all of a node's devices counts as one until it has been met."""
    devices = Counter[str]()
    for ways in _requests(spec):
        best = next(iter(ways.values()))
        devices[best["deviceClassName"]] += min(best.get("count", 1), MAX_REQUESTED_AMOUNT)
    return devices
