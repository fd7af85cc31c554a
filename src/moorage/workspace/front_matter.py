"""Parses the settings between `---` lines at the top of a Markdown file.

People write them by hand, and often not as valid YAML: `description: Use when: tests fail`. So each key is parsed on
its own, and a value that YAML rejects is taken as plain text.
"""

import re
from typing import Any

from moorage.core.text import clean, plain_newlines
from moorage.workspace.errors import ToolError

MAX_FRONT_MATTER_CHARACTERS = 32_000
MAX_NESTING = 20

_OPENING = re.compile(r"(?>\s*<!--.*?-->)*+\s*---[ \t]*\n", re.DOTALL)  # a licence or a linter's note may come first
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$\n?", re.MULTILINE)
_KEY = re.compile(r"""["']?(\w[\w.-]*+(?: [\w.-]++){0,3})["']?[ \t]*:(?!//)[ \t]*(.*)""")
_NAMES = re.compile(r"[\w.*-]++(?:\([^()]*+\))?(?:, *+[\w.*-]++(?:\([^()]*+\))?)*+")
_SWITCHES = {"true": True, "false": False}
_PROSE = ("description", "when-to-use", "whentouse", "argument-hint", "argumenthint")
# Below prose, `Use when:` goes on with that prose. Only these are taken for keys there if they are written with spaces.
_LIMITS = ("allowed-tools", "disallowed-tools", "permission-mode", "max-turns", "disable-model-invocation")
_COMMENT = re.compile(r"(?:^|\s)#(?!\d).*")


def split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Return the settings, if any, and the body. Keys come back in lower case, with `-` for `_` or a space.

    A value is text (even a number), True, False, or a list or table of text.
    """
    text = plain_newlines(text).lstrip("\ufeff")
    if not (opening := _OPENING.match(text)):
        return {}, text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ToolError("its front matter never ends. Close it with a line of three dashes")
    if closing.start() > MAX_FRONT_MATTER_CHARACTERS:
        raise ToolError(f"its front matter is longer than {MAX_FRONT_MATTER_CHARACTERS:,} characters. Shorten it")
    entries = _entries(text[opening.end() : closing.start()])
    return {key: _value(lines, is_prose=key in _PROSE) for key, lines in entries.items()}, text[closing.end() :].strip()


def _entries(block: str) -> dict[str, list[str]]:
    """Map each key to the text after its colon and the following lines that belong to it."""
    lines = [line.rstrip() for line in block.split("\n")]
    first = next((line for line in lines if line and not line.lstrip().startswith("#")), "")
    margin = first[: len(first) - len(first.lstrip())]
    entries: dict[str, list[str]] = {}
    current: list[str] | None = None
    is_after_names = is_after_prose = False
    for line in (line.removeprefix(margin) for line in lines):
        # Below a line of names, a key is indented by mistake, and its words must not be taken for more names.
        found = _KEY.fullmatch(line.lstrip() if is_after_names else line)
        key = re.sub("[_ ]", "-", found[1].lower()) if found else ""
        if found and not (is_after_prose and " " in found[1] and key not in _LIMITS):
            current = entries[key] = [found[2]]
            is_after_prose = key in _PROSE
            is_after_names = not is_after_prose and bool(_NAMES.fullmatch(found[2]))
        elif current is not None and not line.startswith("#"):
            current.append(line)
        elif line and not line.lstrip().startswith("#"):
            raise ToolError("its front matter does not begin with a setting. Write each as `key: value`")
    return entries


def _value(lines: list[str], *, is_prose: bool) -> Any:
    """Parse a value. In prose a `#` is text. Elsewhere it starts a comment, whose words must not be taken for names."""
    bare = lines if is_prose else [_COMMENT.sub("", line) for line in lines]
    written = " ".join(filter(None, map(str.strip, lines)))
    is_below = not bare[0] and bool(written)
    if is_below or written.startswith(("'", '"', "[", "{", "|", ">")):
        return _as_yaml(lines, written)
    written = " ".join(filter(None, map(str.strip, bare)))
    return _SWITCHES.get(written.lower(), written)


def _as_yaml(lines: list[str], written: str) -> Any:
    if re.fullmatch(r""""[^"\\]*"|'[^']*'""", written):
        return written[1:-1]  # the usual case, which is not worth importing YAML for
    import yaml

    source, loader = "key: " + "\n".join(lines).expandtabs(2), getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(source, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING or isinstance(event, yaml.AliasEvent):  # aliases can make a tiny value huge
                return written
        value = yaml.load(source, loader)["key"]  # the base loader makes only text, lists and tables
    except (yaml.YAMLError, ValueError):
        return re.sub(r"^[|>][+-]?\s+", "", written)
    return clean(value).strip() if isinstance(value, str) else value
