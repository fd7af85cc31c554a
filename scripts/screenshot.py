"""Makes docs/terminal.png: the real program, repairing a small project with a scripted model.

Run it as `python -m scripts.screenshot`. It needs the DejaVu fonts.
"""

import re
import sys
import tempfile
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from moorage.root import Root
from moorage.testing import Call, Reply, ScriptedModel
from tests.frontends.tui.console import Console
from tests.rig import BIN, bash, shut_down

FONT_SIZE, CELL, MARGIN = 20, (12, 26), 14
FALLBACK_FONTS = ["DejaVuSans.ttf"]
NAMED = {"red": "#e0605e", "green": "#4fa85f", "brown": "#c39a2c", "blue": "#4b86dc", "magenta": "#b070d8"}

SOURCE = '''def height(low, high, hours):
    """The water's height, by the rule of twelfths."""
    twelfths = (1, 2, 3, 3, 2, 1)
    risen = sum(twelfths[: hours + 1])
    return low + (high - low) * risen / 12
'''
TEST = """import unittest
from tides import height

class Tides(unittest.TestCase):
    def test_half_tide(self):
        self.assertEqual(height(0, 6, 3), 3)
"""
SCRIPT = [
    Reply(
        calls=[
            *(
                Call("task_create", {"subject": s})
                for s in ("Find the cause", "Fix height()", "Run the tests", "Commit")
            ),
            bash("python3 -i tides.py", run_in_background=True, pty=True),
        ]
    ),
    Reply(calls=[Call("task_update", {"id": "1", "status": "completed"})]),
    Reply(calls=[Call("task_update", {"id": "2", "status": "in_progress"}), Call("Read", {"path": "tides.py"})]),
    Reply(
        "The slice takes **one hour too many**: after three hours, `twelfths[:4]` has risen 9/12 and not 6/12.",
        [Call("Edit", {"path": "tides.py", "old_string": ": hours + 1", "new_string": ":hours"})],
        reasoning="Half tide should be half the range, so the sum must be off by one.",
    ),
    Reply("Now the tests.", [bash("python3 -m unittest")]),
]


@cache
def font_for(character, is_bold, is_italic):
    look = "Bold" * is_bold + "Oblique" * is_italic
    fonts = [_font(name) for name in (f"DejaVuSansMono{'-' * bool(look)}{look}.ttf", *FALLBACK_FONTS)]
    return next((f for f in fonts if bytes(f.getmask(character)) != bytes(f.getmask("\U0010ffff"))), fonts[0])


@cache
def _font(name):
    return ImageFont.truetype(name, FONT_SIZE)


def picture(console):
    screen, (paper, ink) = console.screen, console.colours or ("#000000", "#d0d0d0")
    size = (screen.columns * CELL[0] + 2 * MARGIN, screen.lines * CELL[1] + 2 * MARGIN)
    image = Image.new("RGB", size, paper)
    draw = ImageDraw.Draw(image)

    def colour(name, default):
        return (
            default
            if name == "default"
            else f"#{name}"
            if re.fullmatch("[0-9a-f]{6}", name)
            else NAMED.get(name, "#3aa6b9")
        )

    cells = [(x, y, screen.buffer[y][x]) for y in range(screen.lines) for x in range(screen.columns)]
    for is_text in (False, True):
        for x, y, cell in cells:
            front, back = ("#858990" if cell.blink else colour(cell.fg, ink)), colour(cell.bg, paper)
            front, back = (back, front) if cell.reverse else (front, back)
            left, top = MARGIN + x * CELL[0], MARGIN + y * CELL[1]
            if not is_text:
                draw.rectangle((left, top, left + CELL[0] - 1, top + CELL[1] - 1), back)
            elif cell.data == "│":
                draw.line((left + CELL[0] // 2, top, left + CELL[0] // 2, top + CELL[1]), front, 2)
            elif cell.data.strip():
                font = font_for(cell.data, cell.bold, cell.italics)
                draw.text((left, top + CELL[1] - 6), cell.data, front, font, anchor="ls")
    return image


def main(target):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ScriptedModel(SCRIPT) as model:
        home = Path(scratch).resolve()
        (project := home / "tides").mkdir()
        (project / "tides.py").write_text(SOURCE)
        (project / "test_tides.py").write_text(TEST)
        (root := home / "root").mkdir()
        prices = "models.model = { context_window = 64000, price = { input = 3, output = 15 } }"
        (root / "config.toml").write_text(f'{model.config()}{prices}\n[permissions]\nallow = ["Bash(python3 -i *)"]')
        environment = {"HOME": str(home), "MOORAGE_HOME": str(root), "PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        command = [BIN / "moorage", "--mode", "auto-edit", "The half-tide test fails. Find out why, and fix it."]
        try:
            with Console(command, project, environment, (118, 32)) as console:
                console.until("Run this command?")
                console.until("% context")
                while console.read(1):
                    pass
                picture(console).quantize(128).save(target, optimize=True)
        finally:
            shut_down(Root(root))


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else Path(__file__).parent.parent / "docs" / "terminal.png")
