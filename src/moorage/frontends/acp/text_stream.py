"""Streamed text for an editor, which cannot take back what it has shown.

A reply that is cut off is asked for again. For as long as the new one repeats the old, nothing is sent. If it
departs from it, it is sent whole, as a new paragraph.
"""


class TextStream:
    """The text or the reasoning of one reply, over all the attempts at it."""

    def __init__(self) -> None:
        self._reply_id = ""
        self._received: list[str] = []
        self._length = 0
        self._ahead = ""  # shown from an earlier attempt, and not yet reached by this one

    def unsent(self, reply_id: str, offset: int, text: str) -> str:
        """Returns what the editor has yet to be shown of this piece."""
        if reply_id != self._reply_id:
            self._ahead = "".join(self._received) + self._ahead
            self._reply_id = reply_id
            self._received = []
            self._length = 0
        if offset > self._length:
            return ""  # a part was missed, and the stored reply will have it all
        text = text[self._length - offset :]
        self._received.append(text)
        self._length += len(text)
        ahead, self._ahead = self._ahead, ""
        if ahead.startswith(text):
            self._ahead = ahead[len(text) :]
            return ""
        return text[len(ahead) :] if text.startswith(ahead) else "\n\n" + "".join(self._received)
