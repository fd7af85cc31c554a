"""A program in a pseudo-terminal, with an emulator on the other end. The screenshot and the benchmark use it too."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time

import pyte

PATIENCE = 30
DARK, LIGHT = ("#1c1e24", "#d8dae0"), ("#fdfdfb", "#24292f")

_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>][\d;]*u|\x1b\[\?\d+\$p")


class _Screen(pyte.Screen):
    def select_graphic_rendition(self, *codes, **_):
        """pyte knows no dim text, so blink stands for it."""
        rest, kept = list(codes), []
        while rest:
            size = (5 if rest[1:2] == [2] else 3) if rest[0] in (38, 48) else 1
            kept += {2: [5], 22: [22, 25]}.get(rest[0], rest[:size])
            del rest[:size]
        super().select_graphic_rendition(*kept)


class Console:
    """`colours` are the background and the foreground. With None, the terminal does not report them."""

    def __init__(self, command, cwd, environment, size=(80, 24), colours=DARK):
        self.colours, self.raw = colours, b""
        self.screen = _Screen(*size)
        self.screen.write_process_input = self.type
        self._stream = pyte.ByteStream(self.screen)
        self._master, self._slave = os.openpty()
        self.resize(*size)
        environment = {"TERM": "xterm-256color", "COLORTERM": "truecolor", **environment}
        self.began = time.monotonic()
        self.process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, 9)
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)

    @property
    def text(self):
        rows, columns = range(self.screen.lines), range(self.screen.columns)
        return "\n".join("".join(self.screen.buffer[y][x].data for x in columns).rstrip() for y in rows)

    @property
    def echoes(self):
        """Whether what is typed shows without the program's doing."""
        return bool(termios.tcgetattr(self._slave)[3] & termios.ECHO)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def hang_up(self):
        """As when its window is closed. The descriptor stays in use, so that it can be closed as usual."""
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), self._master)

    def type(self, text):
        os.write(self._master, text.encode(errors="surrogateescape"))

    def read(self, seconds):
        """Waits that long for output. Returns whether there was any."""
        if not select.select([self._master], [], [], seconds)[0]:
            return False
        data = os.read(self._master, 1 << 16)
        self.raw += data
        if b"\x1b]11;?" in data and self.colours:
            self.type(f"\x1b]11;rgb:{'/'.join(self.colours[0][at : at + 2] * 2 for at in (1, 3, 5))}\x1b\\")
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", data))
        return True

    def until(self, wanted):
        """A text on the screen, or a function that returns something true."""
        deadline = time.monotonic() + PATIENCE
        while not (wanted() if callable(wanted) else wanted in self.text):
            assert time.monotonic() < deadline, f"gave up waiting for {wanted!r} in:\n{self.text}"
            self.read(0.01)
