"""Replaces secrets in a stream of output before anything stores or sends it."""

import re

MASK = b"[secret]"


class Masker:
    """Holds back trailing bytes that could begin a secret, except for the first `shown` of them.

    A terminal needs a few shown, or a typed letter would not be echoed until the next one. If a secret contains a NUL,
    the part before it is only context that locates the secret, and stays visible.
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
        starts = [] if is_last else sorted({at for secret in self._masks for at in _partial_matches(data, secret)})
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


def _partial_matches(data: bytes, secret: bytes) -> list[int]:
    """Return each offset from which the rest of the data is a prefix of the secret."""
    starts = []
    start = max(0, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            starts.append(start)
        start += 1
    return starts
