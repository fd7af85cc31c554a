"""Renders skills for the model: the list in its prompt, the results of a search, and a skill's text."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest

from moorage.core.patterns import lazy_pattern
from moorage.core.text import clean, count, one_line
from moorage.features.skills.inventory import Skill

MAX_LIST_BYTES = 6000
DESCRIPTION_WIDTHS = (1024, 400, 250, 160, 100)  # the widest that lets all fit is used
MAX_FILLED_CHARACTERS = 50_000  # of arguments, in all the places of one body
MAX_MATCHES = 10
MAX_NAMED_FILES = 50
MAX_WALKED_FOLDERS = 200

_PLACEHOLDER = lazy_pattern(
    r"\$ARGUMENTS\[(\d{1,3})]|\$(\d)(?!\d|[.,]\d)|\$\{(\w+)}|\$([A-Za-z_][\w-]*)|\{\{args}}"
    r"|(?P<of_pi>\$@|\$\{(?P<which>@|\d{1,3}):-(?P<default>[^{}\n]*)}|\$\{@:(?P<start>\d{1,3})(?::(?P<count>\d{1,3}))?})"
)
EMBEDDED_COMMAND = lazy_pattern(
    r"(?<![^\s(:])!`(?P<inline>[^`\n]+)`|^```!\n(?P<block>(?:(?!```).*\n)+)```|!\{(?P<braced>(?:[^{}\n]|\{\{args}}|\{[^{}\n]*})+)}",
    re.MULTILINE,
)


def render_list(skills: Sequence[Skill], *, can_search: bool) -> str:
    """Pinned skills come first, and are never shortened or left out."""
    if not skills:
        return ""
    for width in DESCRIPTION_WIDTHS:
        if len(lines := list(_fitting(skills, width))) == len(skills):
            break
    if left := len(skills) - len(lines):
        lines.append(f"There are {left:,} more.{' SkillSearch finds them.' if can_search else ''}")
    return "\n".join(["When one of these skills fits the job, load it with Skill first:", *lines])


def _fitting(skills: Sequence[Skill], width: int) -> Iterator[str]:
    room = MAX_LIST_BYTES
    for skill in skills:
        is_pinned = skill.status == "pinned"
        line = _line(skill, None if is_pinned else width)
        if (room := room - len(line.encode()) - 2) < 0 and not is_pinned:
            return
        yield line


def _line(skill: Skill, width: int | None = None) -> str:
    if width is None or len(skill.description) <= width:
        return f"- {skill.name}: {skill.description}"
    return f"- {skill.name}: {one_line(skill.description, width)}"


def render_matches(skills: Sequence[Skill], query: str) -> str:
    """A rare word counts for more than a common one, and a word in the name counts twice."""
    texts = [(skill.name.lower(), f"{skill.name} {skill.description}".lower()) for skill in skills]
    scores = [float(name == query.strip().lower()) for name, _ in texts]
    words = set(re.findall(r"\w+", query[:1000].lower()))
    for stem in {re.sub(r"(?<=\w{3})(ing|ed|es|s)$", "", word) for word in words}:
        hits = [index for index, (_, text) in enumerate(texts) if stem in text]
        for index in hits:
            scores[index] += (1 + (stem in texts[index][0])) / len(hits)
    ranked = sorted((index for index, score in enumerate(scores) if score or not words), key=lambda n: -scores[n])
    if not ranked:
        return f"None of the {count(len(skills), 'skill')} matches. Try other words."
    more = [f"[{len(ranked) - MAX_MATCHES:,} more match less well.]"] if len(ranked) > MAX_MATCHES else []
    return "\n".join([*(_line(skills[index]) for index in ranked[:MAX_MATCHES]), *more])


def render_skill(skill: Skill) -> str:
    """Return the skill as it is written, for a model that has seen it expanded before. It blocks."""
    note = "The commands marked with ! above have not been run again." if EMBEDDED_COMMAND.search(skill.body) else ""
    return wrapped(skill, [SkillPlaceholders(skill, None, {}).fill(skill.body), note])


def wrapped(skill: Skill, parts: Sequence[str]) -> str:
    """Put a skill's text in its frame, and name its other files. It blocks."""
    if skill.folder and (files := _files(skill.folder)):
        parts = [*parts, f"Its files are in {clean(skill.folder)}. Read one with Skill's `file`: {', '.join(files)}"]
    return '<skill name="{}">\n{}\n</skill>'.format(skill.name, "\n\n".join(filter(None, parts)))


class SkillPlaceholders:
    """Fills in one pass, so that what the user typed is never taken for a placeholder.

    `arguments` is what followed `/name`, if the skill was given any. `known` are the values of other names.
    """

    def __init__(self, skill: Skill, arguments: str | None, known: Mapping[str, str]) -> None:
        self._words = (arguments or "").split()
        with contextlib.suppress(ValueError):
            self._words = shlex.split(arguments or "")
        self._values = {**known, **skill.variables}
        self._values |= dict.fromkeys(("CLAUDE_SKILL_DIR", "SKILL_DIR"), clean(skill.folder)) if skill.folder else {}
        if arguments is not None:
            pairs = (word.partition("=") for word in self._words if "=" in word)
            self._values |= {key: value for key, _, value in pairs}
            self._values |= dict(
                zip_longest(skill.argument_names, self._words[: len(skill.argument_names)], fillvalue="")
            )
            self._values["ARGUMENTS"] = arguments
        self._first = 0 if re.search(r"\$0(?!\d|[.,]\d)|\$ARGUMENTS\[", skill.body) else 1  # agents count from 0 or 1
        self._is_optional = arguments is not None and not skill.folder  # in a skill's script, $1 is the script's own
        self._is_pi_prompt = self._is_optional and "/prompts/" in skill.source  # elsewhere these are a shell's
        self._room = MAX_FILLED_CHARACTERS

    def fill(self, text: str, *, quote: bool = False) -> str:
        """With `quote`, each value becomes one word for the shell."""

        def fitted(found: re.Match[str]) -> str:
            if len(value := self._value(found)) > max(self._room, len(found[0])):
                return "(see the user's message)"
            self._room -= len(value)
            return shlex.quote(value) if quote and value != found[0] else value

        return _PLACEHOLDER.sub(fitted, text)

    def _value(self, found: re.Match[str]) -> str:
        if found["of_pi"]:
            return self._value_of_pi(found) if self._is_pi_prompt else found[0]
        if number := found[1] or found[2]:
            index = int(number) - (0 if found[1] else self._first)
            if index < len(self._words):
                return self._words[index]
            return "" if self._is_optional else found[0]
        name = found[3] or found[4] or "ARGUMENTS"
        head = name if name in self._values else name.partition("-")[0]  # as in $NAME-notes.md
        return self._values[head] + name[len(head) :] if head in self._values else found[0]

    def _value_of_pi(self, found: re.Match[str]) -> str:
        is_one = found["which"] not in (None, "@")
        start = max(int(found["which"] if is_one else found["start"] or 1), 1) - 1
        count = 1 if is_one else int(found["count"] or len(self._words))
        return " ".join(self._words[start : start + count]) or found["default"] or ""


def _files(folder: str) -> list[str]:
    found = []
    for parent, folders, names in islice(os.walk(folder), MAX_WALKED_FOLDERS):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ("node_modules", "__pycache__"))
        found += [os.path.relpath(f"{parent}/{name}", folder) for name in sorted(names) if name[0] != "."]
    found = [clean(name) for name in found if name.lower() != "skill.md"]
    return found if len(found) <= MAX_NAMED_FILES else [*found[:MAX_NAMED_FILES], "and more"]
