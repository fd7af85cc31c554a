"""What each role looks like on this terminal. Plain text and the background always keep the terminal's own colours."""

from functools import lru_cache

from rich.color import Color, blend_rgb, parse_rgb_hex
from rich.color_triplet import ColorTriplet
from rich.style import Style

MAX_KEPT_STYLES = 4096  # a job's terminal can ask for any colour

# A role's colour on a dark background, on a light one, and on one that the terminal did not report.
_INKS = {
    "accent": ("#5fafd7", "#005faf", "cyan"),
    "good": ("#87d787", "#1a7f37", "green"),
    "warning": ("#e5b567", "#9a6700", "yellow"),
    "bad": ("#ff8787", "#cf222e", "red"),
    "muted": ("#949494", "#6c6c6c", "dim"),
    "faint": ("#585858", "#b2b2b2", "dim"),
    "literal": ("#87d7d7", "#00727c", "cyan"),
    "keyword": ("#d7afff", "#8250df", "magenta"),
}
# A tint is this share of an ink in the background or, with only 256 colours, one of them for dark and for light.
_TINTS = {
    "band": ("muted", 0.16, 236, 254),
    "shade": ("muted", 0.08, 235, 255),
    "added": ("good", 0.14, 22, 194),
    "removed": ("bad", 0.14, 52, 224),
    "chosen": ("accent", 0.2, 237, 153),
    "selected": ("accent", 0.4, 24, 153),
}
_PLAIN = Style.parse("default on default")
_UNTINTED = {"chosen": "bold", "selected": "reverse", "added": "green", "removed": "red"}
_COLOURLESS = {"chosen": "bold", "selected": "reverse", "muted": "dim", "faint": "dim", "bad": "bold"}


class Palette:
    def __init__(self, background: tuple[int, int, int] | None = None, *, colours: int = 1 << 24) -> None:
        self._has_colour = bool(colours)
        self.style = lru_cache(MAX_KEPT_STYLES)(self._style)
        if not colours:
            self._roles = dict.fromkeys([*_INKS, *_TINTS], "none") | _COLOURLESS
        elif background is None or colours < 256:
            self._roles = {role: inks[2] for role, inks in _INKS.items()} | dict.fromkeys(_TINTS, "none") | _UNTINTED
        else:
            red, green, blue = background
            is_light = 0.3 * red + 0.59 * green + 0.11 * blue > 128
            self._roles = {role: inks[is_light] for role, inks in _INKS.items()}
            for role, (ink, share, *numbered) in _TINTS.items():
                blended = Color.from_triplet(
                    blend_rgb(ColorTriplet(*background), parse_rgb_hex(self._roles[ink][1:]), share)
                )
                self._roles[role] = f"on {blended.name if colours > 256 else f'color({numbered[is_light]})'}"

    def _style(self, roles: str) -> Style:
        """A word that is no role is one of Rich's, such as bold. `on:red` is a background. Later words win."""
        words = (self._roles.get(word, word.replace(":", " ")) for word in roles.split())
        style = Style.combine([_PLAIN, *map(Style.parse, words)])
        return style if self._has_colour else style + _PLAIN
