"""Encryption at rest."""

import hashlib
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


def version_of(sealed: bytes) -> str:
    """Differs each time that a value is stored, and stays through a change of key."""
    return hashlib.sha256(_nonce(sealed)).hexdigest()[:16]


def _nonce(sealed: bytes) -> bytes:
    return sealed[1 : 1 + _NONCE_BYTES]


class Cipher:
    """A value is bound to its place, so one copied to another repo's row does not open."""

    def __init__(self, key: str) -> None:
        self._aes = AESGCM(Scrypt(b"dynwf", length=32, n=2**14, r=8, p=1).derive(key.encode()))

    def seal(self, value: str, place: str) -> bytes:
        return self._seal(os.urandom(_NONCE_BYTES), value, place)

    def reseal(self, sealed: bytes, place: str, old: "Cipher") -> bytes:
        """Keeps the nonce, which is new to this key, so that copies of a value stay equal."""
        return self._seal(_nonce(sealed), old.open(sealed, place), place)

    def open(self, sealed: bytes, place: str) -> str:
        try:
            return self._aes.decrypt(_nonce(sealed), sealed[1 + _NONCE_BYTES :], place.encode()).decode()
        except (InvalidTag, ValueError):
            raise SetupError(
                "the stored secrets were encrypted with another key; restore the DYNWF_SECRET_KEY or the `secret-key` "
                "file that this database was used with, or give it as DYNWF_OLD_SECRET_KEY to change the key"
            ) from None

    def _seal(self, nonce: bytes, value: str, place: str) -> bytes:
        return _VERSION + nonce + self._aes.encrypt(nonce, value.encode(), place.encode())


class Vault:
    def __init__(self, cipher: Cipher, signing_key: str) -> None:
        self.seal, self.open, self._signing_key = cipher.seal, cipher.open, signing_key.encode()

    def fingerprint(self, text: str) -> str:
        """Unguessable without the key, and stable through a change of it."""
        return hmac.new(self._signing_key, text.encode(), "sha256").hexdigest()[:24]
