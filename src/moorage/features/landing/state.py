"""A session's commit or pull request that is under way, and the pull request that it has."""

from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace

from moorage.core.events import Event
from moorage.core.state import SessionState, Slice
from moorage.core.values import Failure
from moorage.features.landing import api

MAX_REPORTED = 5000


class LandingSlice(Slice, frozen=True):
    reads = (api.LandingChanged, api.LandingEnded, api.PullRequestChanged)
    job: api.LandingJob | None = None
    ended: api.LandingEnded | None = None
    unused_message: str = ""
    pull_request: api.PullRequest | None = None
    program: str = ""
    watcher: api.PullRequestWatcher | None = None
    reported: tuple[str, ...] = ()

    def apply(self, event: Event, state: SessionState) -> Self:
        if isinstance(event, api.LandingChanged):
            return replace(self, job=event.job)
        if isinstance(event, api.LandingEnded):
            unused = self.job.prepared if self.job and not self.job.committed else None
            return replace(self, job=None, ended=event, unused_message=unused.message if unused else "")
        assert isinstance(event, api.PullRequestChanged)
        found = replace(event.pull_request, wakes_left=event.watcher.wakes_left if event.watcher else None)
        reported = (*self.reported, *event.reported)[-MAX_REPORTED:]
        return replace(self, pull_request=found, program=event.program, watcher=event.watcher, reported=reported)

    @property
    def keeps_running(self) -> bool:
        return self.job is not None and not self.job.is_stopped

    @property
    def has_work(self) -> bool:
        return self.job is not None or self.watcher is not None

    def on_stop(self, state: SessionState, reason: str) -> Sequence[Event]:
        return [api.LandingChanged(job=replace(self.job, is_stopped=True))] if self.job else []

    def on_copy(self) -> Sequence[Event]:
        error = Failure(code="cancelled", message="The session was copied, and the original goes on with it.")
        ended = [api.LandingEnded(command_id=self.job.command_id, error=error)] if self.job else []
        return [*ended, *self.unwatched("The session was copied.")]

    def changed(self, watcher: api.PullRequestWatcher | None, note: str = "") -> api.PullRequestChanged:
        assert self.pull_request is not None
        return api.PullRequestChanged(pull_request=self.pull_request, program=self.program, watcher=watcher, note=note)

    def unwatched(self, reason: str = "") -> list[Event]:
        return [self.changed(None, f"The pull request is no longer watched. {reason}".strip())] if self.watcher else []


def landing_of(state: SessionState) -> LandingSlice:
    return state.slice(LandingSlice)
