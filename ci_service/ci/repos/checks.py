"""Refuses a clone URL or credentials that cannot work, when they are given. No message quotes a credential."""

import os

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key

from ci_service.errors import Invalid
from ci_service.workspaces.git.addresses import Address
from ci_service.workspaces.git.origin import Credentials


def check_clone_url(url: str) -> None:
    address = Address.parse(url, "clone_url")
    if url.startswith("/") and not os.path.isdir(url):
        raise Invalid(f"clone_url {url!r} is not a folder on the service's machine")
    if address.user and address.scheme != "ssh":
        raise Invalid("clone_url must not hold credentials, which commands could read; give them as `credentials`")


def check_credentials(clone_url: str, credentials: Credentials | None) -> None:
    scheme = Address.parse(clone_url).scheme
    if scheme == "ssh":
        if not credentials or not credentials.ssh_key or not credentials.known_hosts:
            raise Invalid("an SSH clone_url needs credentials with an ssh_key and known_hosts")
        _check_key(credentials.ssh_key)
        lines = [line.split() for line in credentials.known_hosts.splitlines() if line.strip()[:1] not in ("", "#")]
        if not lines or any(len(line) < 3 for line in lines):
            raise Invalid("each line of known_hosts must be a host, a key type and a key, as ssh-keyscan prints them")
    elif not credentials:
        return
    elif scheme not in ("https", "http"):
        raise Invalid("credentials are only for an https://, http:// or SSH clone_url")
    elif credentials.ssh_key or credentials.known_hosts or not credentials.token:
        raise Invalid(f"an {scheme}:// clone_url takes a token, and no ssh_key or known_hosts")
    if credentials.username and (":" in credentials.username or not credentials.token):
        raise Invalid("username goes with a token, and cannot hold a colon; an SSH user belongs in clone_url")
    if not f"{credentials.username}{credentials.token}".isprintable():
        raise Invalid("the username or the token holds a control character, such as a line break")


def _check_key(key: str) -> None:
    load = load_ssh_private_key if "OPENSSH PRIVATE KEY" in key else load_pem_private_key
    try:
        load(key.strip().encode(), None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise Invalid("ssh_key must be a private key in OpenSSH or PEM form, with no passphrase") from None
