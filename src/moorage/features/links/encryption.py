"""Encryption between machines. It relies on the called machine's key, and on no address or certificate.

Each request has a fresh secret. That and the link's token are sealed to the machine's public key with HPKE (RFC 9180),
and the request and its reply are encrypted with the secret. So only the key's owner can read a request or answer it.
"""

import base64
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_PURPOSE = b"moorage link 1"
_SECRET_BYTES, _NONCE_BYTES = 32, 12


class SealedExchange:
    """One request and its reply. Anything that cannot be decrypted raises `ValueError`."""

    def __init__(self, token: str, secret: bytes | None = None) -> None:
        self.token = token
        self._secret = os.urandom(_SECRET_BYTES) if secret is None else secret
        self._cipher = ChaCha20Poly1305(self._secret)

    @classmethod
    def unseal(cls, seal: str, private: bytes) -> "SealedExchange":
        try:
            plain = _SUITE.decrypt(base64.b64decode(seal), X25519PrivateKey.from_private_bytes(private), _PURPOSE)
        except InvalidTag:
            raise ValueError("it is sealed to another key") from None
        return cls(plain[_SECRET_BYTES:].decode(), plain[:_SECRET_BYTES])

    def seal(self, public: bytes) -> str:
        plain = self._secret + self.token.encode()
        return base64.b64encode(_SUITE.encrypt(plain, X25519PublicKey.from_public_bytes(public), _PURPOSE)).decode()

    def encrypt(self, plain: bytes, label: bytes) -> bytes:
        """`label` keeps a request from being passed off as its own reply."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, label)

    def decrypt(self, body: bytes, label: bytes) -> bytes:
        try:
            return self._cipher.decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], label)
        except InvalidTag:
            raise ValueError("it was not written with this request's secret") from None
