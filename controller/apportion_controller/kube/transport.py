"""The way to the API server, which requests and watches must share: the proxy, and what TLS accepts."""

import ssl
from typing import Any
from urllib.parse import urlsplit

from kubernetes import client
from kubernetes.client.rest import should_bypass_proxies

from apportion_models.errors import InputError


def proxy_of(configuration: client.Configuration) -> str | None:
    """The kubeconfig's, or else the environment's."""
    bypassed = should_bypass_proxies(configuration.host, configuration.no_proxy or "")
    return None if bypassed else configuration.proxy or None


def watch_proxy_of(configuration: client.Configuration) -> str | None:
    if (proxy := proxy_of(configuration)) and not proxy.lower().startswith(("http://", "https://")):
        # The URL is not repeated, since it may hold a password.
        raise InputError(
            "The operator can watch the cluster only through an http:// or https:// proxy. "
            "Change the kubeconfig's proxy-url or $HTTPS_PROXY, or put the API server in $NO_PROXY."
        )
    return proxy


def tls_context(configuration: client.Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # From Python 3.13 the default refuses authorities that kubectl accepts, such as those of older EKS clusters.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def watch_tls_context(configuration: client.Configuration) -> ssl.SSLContext:
    """kopf has no setting for the kubeconfig's tls-server-name, so the context itself asks for that name."""
    context = tls_context(configuration)
    wrap_bio, host = context.wrap_bio, urlsplit(configuration.host).hostname

    def wrap_with_name(*streams: Any, **options: Any) -> ssl.SSLObject:
        if options.get("server_hostname") == host:  # A proxy keeps its own name.
            options["server_hostname"] = configuration.tls_server_name
        return wrap_bio(*streams, **options)

    if configuration.tls_server_name:
        context.wrap_bio = wrap_with_name  # type: ignore[method-assign]
    return context


def api_client(configuration: client.Configuration) -> client.ApiClient:
    try:
        api = client.ApiClient(configuration)
    except (ImportError, ValueError):
        raise InputError(
            "Cannot use the proxy in the kubeconfig's proxy-url or $HTTPS_PROXY. "
            "It must start with http:// or https://, or with socks5:// once PySocks is installed."
        ) from None
    if configuration.host.startswith("https:"):
        try:
            context = tls_context(configuration)
        except OSError as error:
            raise InputError(f"Cannot read the certificates for the API server: {error.strerror}.") from error
        # The client library takes no context. Ours has the certificate, which must not be loaded again while in use.
        api.rest_client.pool_manager.connection_pool_kw.update(ssl_context=context, cert_file=None, key_file=None)
    return api
