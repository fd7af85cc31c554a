"""A person at the terminal UI, which runs under Textual's pilot against a real host."""

import asyncio
import contextlib
import time

from textual import events

from moorage import protocol as p
from moorage.frontends.tui.app import TerminalApp
from moorage.frontends.tui.host import HostWatcher
from moorage.frontends.tui.prompt_box import ARMING_SECONDS
from moorage.frontends.tui.spec import SessionSpec
from moorage.frontends.tui.text.palette import Palette
from tests.rig import PATIENCE


class WatchedApp(TerminalApp):
    strips = None  # what the screen shows, kept until it is next drawn

    def post_display_hook(self):
        self.strips = None


class User:
    def __init__(self, rig, pilot):
        self.rig, self.pilot, self.app = rig, pilot, pilot.app

    @property
    def strips(self):
        self.app.strips = self.app.strips or self.app.screen._compositor.render_strips()
        return self.app.strips

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips)

    @property
    def draft(self):
        return self.app.chat.composer.text

    @property
    def session(self):
        """Its id, which also becomes the rig's latest."""
        self.rig.sessions.append(self.app.chat.session.spec.id)
        return self.rig.sessions[-1]

    def press(self, *keys):
        """All at once, as over a slow link. The pilot's own `press` waits for the process to idle after each."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    def type(self, text):
        self.press(*text)

    def send(self, text):
        self.paste(text)
        self.press("enter")

    def paste(self, text):
        self.app.post_message(events.Paste(text))

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.app.fault is None
            assert time.monotonic() < deadline, f"gave up waiting, at:\n{self.screen}"
            await asyncio.sleep(0.02)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def sees_no(self, text):
        await self.until(lambda: text not in self.screen)

    async def reads(self, *texts):
        """An interaction takes no answer until there has been time to see it."""
        await self.sees(*texts)
        await asyncio.sleep(ARMING_SECONDS)

    async def is_offered(self, text, typed):
        """The choices for the start of a word stay on the screen, and take no key, until the whole word's are found."""
        await self.until(lambda: (word := self.app.chat.completer._offered_for) and word.typed == typed)
        await self.sees(text)

    async def asks(self, text, answer):
        self.send(text)
        await self.sees(answer)
        await self.sees_no("esc stops")

    def place_of(self, text):
        return next((line.index(text), y) for y, line in enumerate(self.screen.split("\n")) if text in line)

    def style_of(self, text):
        return next(segment.style for strip in self.strips for segment in strip if text in segment.text)


@contextlib.asynccontextmanager
async def opened(rig, script=None, *, session=None, size=(80, 24), prompt="", url=None, **settings):
    if script is not None:
        rig.model.play(script)
    spec = SessionSpec(cwd=str(rig.workspace), **settings)
    if session:
        spec = SessionSpec.from_info(rig.client.call(p.SessionFind(session_id=session)))
    app = WatchedApp(HostWatcher(rig.environment, url), spec, Palette((0, 0, 0)), prompt=prompt)
    try:
        async with app.run_test(size=size) as pilot:
            yield User(rig, pilot)
    finally:
        if app.fault:
            raise app.fault
