"""Encryption at rest."""

import hmac
import os
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from sqlmodel import Field

from ci_service.errors import SetupError

_VERSION, _NONCE_BYTES = b"\x01", 12


def sealed(place: str) -> Any:
    """Declares a column of sealed values. `place` is formatted with the row's columns."""
    return Field(sa_column_kwargs={"info": {"sealed": place}})


class Vault:
    """A value is bound to its place, so one copied to another repo's row does not open."""

    def __init__(self, key: str) -> None:
        keys = Scrypt(b"dynwf", length=64, n=2**14, r=8, p=1).derive(key.encode())
        self._cipher, self._signing_key = AESGCM(keys[:32]), keys[32:]

    def seal(self, value: str, place: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return _VERSION + nonce + self._cipher.encrypt(nonce, value.encode(), place.encode())

    def open(self, sealed: bytes, place: str) -> str:
        try:
            return self._cipher.decrypt(
                sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :], place.encode()
            ).decode()
        except InvalidTag:
            raise SetupError(
                "the stored secrets were encrypted with another key; restore the DYNWF_SECRET_KEY "
                "or the `secret-key` file that this data folder was used with"
            ) from None

    def fingerprint(self, text: str) -> str:
        """Stable, and unguessable without the key."""
        return hmac.new(self._signing_key, text.encode(), "sha256").hexdigest()[:24]
