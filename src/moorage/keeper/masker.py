"""Taking secrets out of a stream, before anything keeps or sends it."""

import re

MASK = b"[secret]"


class Masker:
    """It holds back an ending that could be the start of a secret, except for its first `shown` bytes.

    A terminal needs a few, or a typed letter would not be echoed until the next one. What a secret has before a NUL
    only says where it stands, and is kept.
    """

    def __init__(self, secrets: list[str], shown: int = 0) -> None:
        plain = {secret.encode(errors="surrogateescape") for secret in secrets if secret}
        forms = {*plain, *(secret.replace(b"\n", b"\r\n") for secret in plain)}
        self._masks = {form.replace(b"\0", b""): form.rpartition(b"\0")[0] + MASK for form in forms}
        self._shown = shown
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        return self._take(self._held + data, is_last=False) if self._masks else data

    def finish(self) -> bytes:
        return self._take(self._held, is_last=True)

    def _take(self, data: bytes, *, is_last: bool) -> bytes:
        sent = data[: min(self._shown, len(self._held))]
        present = sorted((secret for secret in self._masks if secret in data), key=len, reverse=True)
        starts = [] if is_last else sorted({start for secret in self._masks for start in _unfinished(data, secret)})
        pieces: list[bytes] = []
        done = 0
        for found in re.finditer(b"|".join(map(re.escape, present)), data) if present else ():
            if any(done <= start <= found.start() for start in starts):  # a longer secret may yet begin there
                break
            pieces += [data[done : found.start()], self._masks[found[0]]]
            done = found.end()
        hold = next((start for start in starts if start >= done), len(data))
        self._held = data[hold:]
        return b"".join([*pieces, data[done : hold + self._shown]]).removeprefix(sent)


def _unfinished(data: bytes, secret: bytes) -> list[int]:
    """Where each ending that begins the secret starts."""
    starts = []
    start = max(0, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            starts.append(start)
        start += 1
    return starts
