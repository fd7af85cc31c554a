"""Whether the model has yet to be told that the user put the files back."""

from typing import Self

from moorage.core.events import Event, FilesRewound, HostNotice
from moorage.core.state import SessionState, Slice

TOPIC = "rewind"


class UntoldRewinds(Slice, frozen=True):
    reads = (FilesRewound, HostNotice)
    number: int | None = None  # of the earliest turn that the files went back to
    text: str = ""

    def apply(self, event: Event, state: SessionState) -> Self:
        if isinstance(event, HostNotice):
            return type(self)() if event.topic == TOPIC else self
        assert isinstance(event, FilesRewound)
        if self.number is not None and self.number < event.number:
            return self
        prompt = next(state.prompt_of(point) for point in state.undoable if point.turn_id == event.turn_id)
        text = (
            f"After turn {state.turns_ended}, the user put the files back to how they were before the message "
            f'"{prompt}". Your changes since then are gone, so read a file again before you rely on it.'
        )
        return type(self)(event.number, text)
