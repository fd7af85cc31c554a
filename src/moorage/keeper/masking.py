"""Taking secrets out of a stream, before anything keeps or sends it."""

MASK = b"[secret]"


class Masker:
    """It holds back an ending that could be the start of a secret, except for its first `shown` bytes.

    A terminal needs a few, or a typed letter would not be echoed until the next one.
    """

    def __init__(self, secrets: list[str], shown: int = 0) -> None:
        plain = {secret.encode(errors="surrogateescape") for secret in secrets if secret}
        self._secrets = sorted({*plain, *(secret.replace(b"\n", b"\r\n") for secret in plain)}, key=len, reverse=True)
        self._shown = shown
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        if not self._secrets:
            return data
        data, sent = self._held + data, min(self._shown, len(self._held))
        if data.startswith(tuple(self._secrets)):
            sent = 0
        for secret in self._secrets:
            data = data.replace(secret, MASK)
        start = min(_unfinished(data, secret) for secret in self._secrets)
        self._held = data[start:]
        return data[sent : start + self._shown]

    def finish(self) -> bytes:
        rest, self._held = self._held[self._shown :], b""
        return rest


def _unfinished(data: bytes, secret: bytes) -> int:
    """Where the longest ending that begins the secret starts."""
    start = max(0, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return start
        start += 1
    return len(data)
