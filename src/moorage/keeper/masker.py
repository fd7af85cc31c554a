"""Replaces secrets in a stream of output before anything stores or sends it."""

import re

MASK = b"[secret]"
MAX_RELEASED_BYTES = 3


class Masker:
    """Holds back trailing bytes that could begin a secret.

    If a secret contains a NUL, the part before it is only context that locates the secret, and stays visible.
    """

    def __init__(self, secrets: list[str]) -> None:
        plain = {secret.encode(errors="surrogateescape") for secret in secrets if secret}
        forms = {*plain, *(secret.replace(b"\n", b"\r\n") for secret in plain)}
        self._contexts = {form.replace(b"\0", b""): len(form.rpartition(b"\0")[0]) for form in forms}
        self._held = b""
        self._released = 0  # how many of the held bytes have been shown

    @property
    def withheld(self) -> bytes:
        return self._held[self._released :]

    def feed(self, data: bytes) -> bytes:
        return self._take(self._held + data, is_last=False) if self._contexts else data

    def finish(self) -> bytes:
        return self._take(self._held, is_last=True)

    def release(self) -> bytes:
        """Return the held bytes that are only context, or so few that they probably match a secret by chance."""
        held = self._held
        end = len(held)
        for secret, context in self._contexts.items():
            starts = [at for at in _partial_matches(held, secret) if context or len(held) - at > MAX_RELEASED_BYTES]
            if secret in held:
                starts.append(held.index(secret))
            end = min([end, *(start + context for start in starts)])
        shown = held[self._released : end]
        self._released += len(shown)
        return shown

    def _take(self, data: bytes, *, is_last: bool) -> bytes:
        present = sorted((secret for secret in self._contexts if secret in data), key=len, reverse=True)
        starts = [] if is_last else sorted({at for secret in self._contexts for at in _partial_matches(data, secret)})
        pieces: list[bytes] = []
        done = 0
        for found in re.finditer(b"|".join(map(re.escape, present)), data) if present else ():
            if any(done <= start <= found.start() for start in starts):  # a longer secret may yet begin there
                break
            pieces += [data[max(done, self._released) : found.start() + self._contexts[found[0]]], MASK]
            done = found.end()
        hold = next((start for start in starts if start >= done), len(data))
        pieces.append(data[max(done, self._released) : hold])
        self._held = data[hold:]
        self._released = max(0, self._released - hold)
        return b"".join(pieces)


def _partial_matches(data: bytes, secret: bytes) -> list[int]:
    """Return each offset from which the rest of the data is a prefix of the secret."""
    starts = []
    start = max(0, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            starts.append(start)
        start += 1
    return starts
