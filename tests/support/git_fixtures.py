"""A pytest plugin with the git servers."""

from contextlib import ExitStack

import pytest

from tests.support.git_hosts import SshHost, WebHost, make_certificate


@pytest.fixture
def web():
    """Starts a server for git and LFS over HTTP."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(WebHost(**options))


@pytest.fixture
def tls(folder, monkeypatch):
    """A certificate and key that the service trusts."""
    certificate, key = make_certificate(folder)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    return certificate, key


@pytest.fixture
def ssh(folder):
    with SshHost(folder) as host:
        yield host
