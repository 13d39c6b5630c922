"""Credentials from a real Secret, sent to a server of the test's own that demands them."""

import base64
import ssl
from collections import deque

import pytest
import trustme

from apportion_controller.kube.client import Kube
from apportion_controller.prometheus.client import Query
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_models.specs.pool import CapacityPoolSpec
from support.cluster import restricted_namespace
from support.faulty import faulty_server
from support.specs import POOL

ONE = (200, {"data": {"result": [0, "1"]}})
AUTHORITY = trustme.CA()
CLIENT = AUTHORITY.issue_cert("apportion")
CA = {"ca.crt": AUTHORITY.cert_pem.bytes().decode()}
PAIR = {"tls.crt": CLIENT.cert_chain_pems[0].bytes().decode(), "tls.key": CLIENT.private_key_pem.bytes().decode()}


class Login:
    def __init__(self, api):
        self.api, self.connection = api, PrometheusConnection(Kube(api.kubeconfig), "operator")
        api.apply([restricted_namespace("operator")])

    def store(self, data, namespace="operator", name="login"):
        data = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
        self.api.apply(
            [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}, "data": data}]
        )

    def ask(self, server, name="login", **fields):
        source = {"url": server.url, "secretRef": {"name": name}} | fields
        pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": source})
        return dict(self.connection.stream(pool, deque([Query("up")]), 0))[Query("up")]


@pytest.fixture
def login(api):
    login = Login(api)
    yield login
    login.connection.close()


@pytest.fixture
def server():
    with faulty_server() as running:
        running.reply = lambda _: ONE
        yield running


@pytest.mark.parametrize(
    ("data", "header", "value"),
    [
        ({"token": "s3cret\n"}, "Authorization", "Bearer s3cret"),
        (
            {"username": "me", "password": "pä:ss\n"},
            "Authorization",
            f"Basic {base64.b64encode('me:pä:ss'.encode()).decode()}",
        ),
        ({"header.THANOS-TENANT": "shop"}, "THANOS-TENANT", "shop"),
    ],
)
def test_each_kind_of_login_is_sent(login, server, data, header, value):
    login.store(data)
    assert login.ask(server, headers={"X-Scope-OrgID": "a|b"})[0].value == 1
    assert (server.headers[header], server.headers["X-Scope-OrgID"]) == (value, "a|b")


def test_an_expired_token_is_a_problem_until_it_is_rotated(login, server):
    server.reply = lambda _: ONE if server.headers["Authorization"] == "Bearer new" else (401, {"error": "0ld is old"})
    login.store({"token": "0ld"})
    problem = login.ask(server)
    assert (problem.reason, "0ld" in problem.message) == ("Unauthorized", False)
    login.store({"token": "new"})
    assert login.ask(server)[0].value == 1


def test_a_server_that_quotes_the_credentials_does_not_get_them_into_a_message(login, server):
    login.store({"username": "me", "password": "s3cret", "header.X-Key": "k3y"})
    server.reply = lambda _: (400, {"error": f"{'.' * 340} {server.headers['Authorization']} k3y s3cret" * 2})
    assert "Basic *** *** ***" in login.ask(server).message


def test_credentials_do_not_follow_a_redirect_to_another_server(login, server):
    login.store({"header.X-Key": "k3y"})
    with faulty_server() as elsewhere:
        server.reply = lambda _: (302, "", {"Location": elsewhere.url})
        assert "redirect" in login.ask(server).message
        assert not elsewhere.paths


def test_a_private_authority_and_a_client_certificate(login):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(context)
    AUTHORITY.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    with faulty_server(context) as server:
        server.reply = lambda _: ONE
        for data in (PAIR, CA, PAIR | {"ca.crt": trustme.CA().cert_pem.bytes().decode()}):
            login.store(data)
            assert login.ask(server).reason == "PrometheusUnreachable"
        login.store(CA | PAIR)
        assert login.ask(server)[0].value == 1


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"apiKey": "s3cret"}, "none of the keys"),
        ({"token": "s3cret", "username": "me"}, "both"),
        ({"token": "s3cret\nX-Admin: 1"}, "one line"),
        ({"password": "s3cret"}, "no username"),
        ({"ca.crt": "s3cret"}, "not a PEM"),
        (PAIR | {"tls.key": "s3cret"}, "matching"),
    ],
)
def test_a_secret_that_makes_no_sense_is_named_without_its_values(login, server, data, words):
    login.store(data)
    problem = login.ask(server)
    assert (problem.reason, words in problem.message, "s3cret" in problem.message) == ("SecretInvalid", True, False)
    assert not server.paths


def test_a_secret_in_another_namespace_is_not_found(login, server):
    login.store({"token": "s3cret"}, "default", "foreign")
    assert "operator's namespace" in login.ask(server, "foreign").message
