"""The little of an asynchronous API client that a node needs."""

import asyncio
import json
import logging
import ssl
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

import aiohttp

from apportion_loadgen.cluster.kubeconfig import ClusterCredentials

log = logging.getLogger(__name__)
Json = dict[str, Any]


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Api:
    """Reads, writes and watches objects for the stand-in nodes."""

    def __init__(self, credentials: ClusterCredentials) -> None:
        self.credentials = credentials
        self.session = aiohttp.ClientSession(
            credentials.server,
            headers={"Authorization": f"Bearer {credentials.token}"},
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=credentials.ca_file)),
            timeout=aiohttp.ClientTimeout(total=None, connect=10),
            read_bufsize=2**21,  # A watch event is one line, and must fit.
        )

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """The reply, or {} when the object is gone or is already there. Waits out an API server restart."""
        media = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{media}"}
        while True:
            try:
                async with self.session.request(method, path, json=body, headers=headers) as reply:
                    if reply.status in (404, 409):
                        return {}
                    if reply.ok:
                        return dict(await reply.json())
                    if reply.status < 500 and reply.status != 429:
                        raise RuntimeError(f"{method} {path}: {await reply.text()}")
            except aiohttp.ClientError as error:
                log.warning("%s %s: %s", method, path, error)
            await asyncio.sleep(0.5)

    async def watch(self, path: str) -> AsyncIterator[tuple[str, Json]]:
        """Every object, then every change, for ever. A reconnect repeats the objects."""
        # With no version, the server waits for its cache to reach etcd's latest. This etcd is too old to report
        # progress, so for a kind that seldom changes that wait times out.
        query = {"watch": "true", "resourceVersion": "0"}
        while True:
            try:
                async with self.session.get(path, params=query, raise_for_status=True) as reply:
                    async for line in reply.content:
                        event = json.loads(line)
                        if event["type"] == "ERROR":
                            log.warning("watch %s: %s", path, event["object"].get("message"))
                        else:
                            yield event["type"], event["object"]
            except aiohttp.ClientError as error:
                log.warning("watch %s: %s", path, error)
            await asyncio.sleep(0.5)
