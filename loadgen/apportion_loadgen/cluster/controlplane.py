"""etcd, the API server, the controller manager and the scheduler, each on a free loopback port."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import requests
import trustme

from apportion_loadgen.cluster.kubeconfig import ClusterCredentials
from apportion_loadgen.cluster.processes import Server, reserve_port


@dataclass(frozen=True)
class ControlPlane:
    admin: ClusterCredentials
    kubeconfig: Path
    session: requests.Session
    servers: dict[str, Server] = field(default_factory=dict)

    def get(self, path: str) -> Any:
        reply = self.session.get(self.admin.server + path, timeout=30)
        reply.raise_for_status()
        return reply.json()


def direct_session() -> requests.Session:
    """A session that ignores the machine's proxy and CA settings, which are not meant for loopback."""
    session = requests.Session()
    session.trust_env = False
    return session


@contextmanager
def control_plane(tools: Path, folder: Path, controller_flags: Mapping[str, object]) -> Iterator[ControlPlane]:
    etcd_port, peer_port, api_port = reserve_port(), reserve_port(), reserve_port()
    etcd_url, peer_url = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    admin = ClusterCredentials(f"https://127.0.0.1:{api_port}", str(folder / "ca.crt"), secrets.token_hex(16))
    kubeconfig = admin.write(folder / "kubeconfig")
    _write_keys(folder, admin)

    with ExitStack() as stack:
        session = stack.enter_context(direct_session())
        session.verify = admin.ca_file
        plane = ControlPlane(admin, kubeconfig, session)

        def start(program: str, flags: dict[str, object]) -> Server:
            spelled = [f"--{k}={json.dumps(v) if isinstance(v, bool) else v}" for k, v in flags.items()]
            server = plane.servers[program] = Server([tools / program, *spelled], folder / f"{program}.log")
            stack.callback(server.stop)  # The data is throwaway, so nothing needs a graceful end.
            server.start()
            return server

        start(
            "etcd",
            {
                "data-dir": folder / "etcd",
                "unsafe-no-fsync": True,
                "listen-client-urls": etcd_url,
                "advertise-client-urls": etcd_url,
                "listen-peer-urls": peer_url,
                "initial-advertise-peer-urls": peer_url,
                "initial-cluster": f"default={peer_url}",
                "heartbeat-interval": 20,
                "election-timeout": 200,
            },
        ).wait_until(lambda: session.get(f"{etcd_url}/health", timeout=2).ok)

        session.headers["Authorization"] = f"Bearer {admin.token}"
        start(
            "kube-apiserver",
            {
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": api_port,
                "tls-cert-file": folder / "serving.pem",
                "tls-private-key-file": folder / "serving.pem",
                "etcd-servers": etcd_url,
                # Endpoints may not hold loopback addresses, so the server must not try to publish its own.
                "endpoint-reconciler-type": "none",
                "service-cluster-ip-range": "127.96.0.0/16",
                "authorization-mode": "RBAC",
                "token-auth-file": folder / "tokens.csv",
                "service-account-issuer": admin.server,
                "service-account-key-file": folder / "accounts.key",
                "service-account-signing-key-file": folder / "accounts.key",
            },
        ).wait_until(lambda: session.get(f"{admin.server}/readyz", timeout=5).ok)

        client_flags: dict[str, object] = {
            "kubeconfig": kubeconfig,
            "secure-port": 0,
            "leader-elect": False,
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        }
        start("kube-scheduler", client_flags)
        start(
            "kube-controller-manager",
            client_flags
            | {
                "root-ca-file": admin.ca_file,
                "service-account-private-key-file": folder / "accounts.key",
                "flex-volume-plugin-dir": folder / "flex",  # Else it creates a system folder.
                **controller_flags,
            },
            # Pods are refused until the controller manager has given their namespace an account.
        ).wait_until(lambda: plane.get("/api/v1/namespaces/default/serviceaccounts/default"))
        yield plane


def _write_keys(folder: Path, admin: ClusterCredentials) -> None:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(admin.ca_file)
    serving = authority.issue_cert("127.0.0.1", "localhost")
    serving.private_key_and_cert_chain_pem.write_to_path(folder / "serving.pem")
    trustme.CA().private_key_pem.write_to_path(folder / "accounts.key")
    (folder / "tokens.csv").write_text(f"{admin.token},admin,admin,system:masters\n")
