"""Requests and watches reach the API server by the same way. The server here only notes who got through."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import yaml
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from apportion_controller.kube.cache import Cache
from apportion_controller.kube.client import ApiError, Kube
from apportion_controller.kube.watches import watch
from apportion_loadgen.cluster.processes import reserve_port
from apportion_models.errors import InputError
from support.command import apportion


@pytest.fixture(autouse=True)
def _no_proxy_of_the_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


class Site:
    """An API server that asks for a client certificate, and a proxy in front of it."""

    def __init__(self, folder, name="127.0.0.1"):
        self.folder, self.authority = folder, trustme.CA()
        self.port, self.proxy_port, self.tunnels = reserve_port(), reserve_port(), 0
        self.proxy_url = f"http://127.0.0.1:{self.proxy_port}"
        self.authority.cert_pem.write_to_path(folder / "ca.crt")
        self.authority.issue_cert("user").private_key_and_cert_chain_pem.write_to_path(folder / "user.pem")
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.verify_mode = ssl.CERT_REQUIRED
        self.authority.configure_trust(self.tls)
        self.authority.issue_cert(name).configure_cert(self.tls)

    def kubeconfig(self, settings):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "ca.crt"} | settings
        document = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"client-certificate": "user.pem", "client-key": "user.pem"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(yaml.safe_dump(document))
        return self.folder / "kubeconfig"

    def visit(self, settings):
        """Returns once a request and kopf have both got through."""
        asyncio.run(self._visit(Kube(self.kubeconfig(settings))))

    async def _visit(self, kube):
        watched = asyncio.Event()

        async def answer(request):
            if request.headers["User-Agent"].startswith("kopf"):
                watched.set()
            return web.json_response({"versions": [], "groups": []})

        await (runner := web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=self.tls).start()
        proxy = await asyncio.start_server(self._tunnel, "127.0.0.1", self.proxy_port)
        try:
            await asyncio.to_thread(kube.get, "/version")
            watching = asyncio.create_task(watch(kube, Cache()))
            await asyncio.wait_for(watched.wait(), 20)
            watching.cancel()
            await asyncio.wait([watching])
        finally:
            proxy.close()
            await runner.cleanup()

    async def _tunnel(self, reader, writer):
        async def copy(source, sink):
            with suppress(ConnectionError, asyncio.CancelledError):
                while data := await source.read(2**16):
                    sink.write(data)
            sink.close()

        await reader.readuntil(b"\r\n\r\n")
        self.tunnels += 1
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, server_writer), copy(server_reader, writer))


def test_the_kubeconfigs_server_name_is_the_one_that_is_checked(tmp_path):
    site = Site(tmp_path, "api.test")
    site.visit({"tls-server-name": "api.test"})
    with pytest.raises(ApiError, match="mismatch"):
        site.visit({"tls-server-name": "other.test"})


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_kubeconfig_can_turn_the_check_off(tmp_path):
    Site(tmp_path, "api.test").visit({"insecure-skip-tls-verify": True})


def test_watches_go_through_the_kubeconfigs_proxy(tmp_path):
    site = Site(tmp_path, "api.test")
    site.visit({"proxy-url": site.proxy_url, "tls-server-name": "api.test"})
    assert site.tunnels > 1


@pytest.mark.parametrize("exempt", ["", "127.0.0.0/8"])
def test_watches_go_through_the_environments_proxy_unless_the_server_is_exempt(tmp_path, monkeypatch, exempt):
    site = Site(tmp_path)
    monkeypatch.setenv("HTTPS_PROXY", site.proxy_url)
    monkeypatch.setenv("NO_PROXY", exempt)
    site.visit({})
    assert site.tunnels == 0 if exempt else site.tunnels > 1


def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(tmp_path):
    site = Site(tmp_path)
    kubeconfig = site.kubeconfig({"proxy-url": f"socks5://me:hunter2@127.0.0.1:{site.proxy_port}"})
    message = apportion("run", f"--kubeconfig={kubeconfig}", f"--store=sqlite:///{tmp_path}/log.db", code=2).stderr
    assert "only through an http://" in message
    assert "hunter2" not in message
    with pytest.raises(InputError, match="proxy-url"):
        Kube(site.kubeconfig({"proxy-url": f"ftp://127.0.0.1:{site.proxy_port}"}))


def test_an_authority_that_kubectl_accepts_is_accepted_by_a_strict_python(tmp_path, monkeypatch):
    def strict(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # The default from Python 3.13.
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    site, now = Site(tmp_path), datetime.now(UTC)
    # The same authority without key identifiers, as older EKS clusters have.
    key = serialization.load_pem_private_key(site.authority.private_key_pem.bytes(), None)
    name = x509.load_pem_x509_certificate(site.authority.cert_pem.bytes()).subject
    old = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    old = old.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    (tmp_path / "ca.crt").write_bytes(old.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    site.visit({})
