"""Volumes as folders. A process has no mounts, so mount paths are rewritten in its arguments and environment."""

import base64
import re
from collections.abc import Callable
from pathlib import Path

from apportion_loadgen.cluster.api import Api, Json


async def provision(api: Api, folder: Path) -> None:
    """Give each claim a volume of its own, which the controller manager then binds."""
    async for change, claim in api.watch("/api/v1/persistentvolumeclaims"):
        if change == "ADDED" and not claim["spec"].get("volumeName"):
            uid = claim["metadata"]["uid"]
            spec = {
                "capacity": claim["spec"]["resources"]["requests"],
                "accessModes": claim["spec"]["accessModes"],
                "storageClassName": claim["spec"].get("storageClassName", ""),
                "hostPath": {"path": str(folder / "volumes" / uid)},
                "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            }
            await api.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": uid}, "spec": spec})


async def path_rewriter(api: Api, pod: Json, container: Json, pod_folder: Path) -> Callable[[str], str]:
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
    namespace, folders = pod["metadata"]["namespace"], {}
    for mount in container.get("volumeMounts", ()):
        volume = volumes[mount["name"]]
        if source := volume.get("persistentVolumeClaim"):
            claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
            claim = await api.call("GET", f"{claims}/{source['claimName']}")
            bound = await api.call("GET", f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
            folders[mount["mountPath"]] = Path(bound["spec"]["hostPath"]["path"])
        elif "emptyDir" in volume:
            folders[mount["mountPath"]] = pod_folder / "volumes" / mount["name"]
        elif source := volume.get("configMap"):
            found = await api.call("GET", f"/api/v1/namespaces/{namespace}/configmaps/{source['name']}")
            folders[mount["mountPath"]] = _unpacked(found, pod_folder / "volumes" / mount["name"])
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    if not folders:
        return str
    mounted = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, sorted(folders, reverse=True)))})(?=/|$)")
    return lambda text: mounted.sub(lambda match: str(folders[match[1]]), text)


def _unpacked(config_map: Json, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in config_map.get("data", {}).items():
        (folder / name).write_text(text)
    for name, encoded in config_map.get("binaryData", {}).items():
        (folder / name).write_bytes(base64.b64decode(encoded))
    return folder
