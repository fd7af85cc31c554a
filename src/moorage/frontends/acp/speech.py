"""Streamed text for an editor, which cannot take back what it has shown.

A reply that is cut off is asked for again. For as long as the new one repeats the old, nothing is sent. If it
departs from it, it is sent whole, as a new paragraph.
"""


class Speech:
    """One channel of one reply, over all the requests that it takes."""

    def __init__(self) -> None:
        self._request_id = ""
        self._heard: list[str] = []
        self._length = 0
        self._ahead = ""  # shown from an earlier request, and not yet reached by this one

    def news(self, request_id: str, offset: int, text: str) -> str:
        if request_id != self._request_id:
            self._ahead = "".join(self._heard) + self._ahead
            self._request_id, self._heard, self._length = request_id, [], 0
        if offset > self._length:
            return ""  # a part was missed, and the stored message will have it all
        text = text[self._length - offset :]
        self._heard.append(text)
        self._length += len(text)
        ahead, self._ahead = self._ahead, ""
        if ahead.startswith(text):
            self._ahead = ahead[len(text) :]
            return ""
        return text[len(ahead) :] if text.startswith(ahead) else "\n\n" + "".join(self._heard)
