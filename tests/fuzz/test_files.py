"""Patches, front matter, settings, dotenv files and other text that comes from a workspace or a model."""

import json
import re

import pytest

from moorage.config.loader import parse_config
from moorage.config.other_agents import without_comments
from moorage.core.errors import MoorageError
from moorage.core.text import parse_toml
from moorage.features.hooks.files import hooks_in
from moorage.workspace.dotenv_files import masks_in_file
from moorage.workspace.errors import ToolError
from moorage.workspace.front_matter import split_front_matter
from moorage.workspace.jsonformat import format_json
from moorage.workspace.patches import apply_hunks, parse_patch
from moorage.workspace.textfile import TextFile
from tests.fuzz.inputs import MILLION, ODD_TEXT, fuzz, mutated, mutated_bytes, soup

PATCH = """*** Begin Patch
*** Update File: a.py
*** Move to: b.py
@@ def f():
-    return 1
+    return 2

@@
 last
*** End of File
*** Add File: c.py
+new
*** Delete File: d.py
*** End Patch"""
FRONT_MATTER = """---
name: review # a comment
description: >
  Use when: tests fail
allowed_tools: [Read, "Bash(git *)"]
metadata:
  owners:
    - a
hidden: true
---
Body."""
YAML_WORDS = ["&a ", "*a", "!!binary ", "? ", ": ", "- ", "[", "]", "{", "}", "|", "---\n", "%", '"\\ud800"', "\n  "]
SECRET = "s3cr3t-Value-0123456789"


def patched(text, body):
    (section,) = parse_patch(f"*** Begin Patch\n*** Update File: a\n{body}*** End Patch")
    return apply_hunks(TextFile(text), section.hunks, may_quote=True).decode()


@fuzz(1000)
def test_a_damaged_patch_is_applied_or_refused(rng):
    file = TextFile("def f():\n    return 1\n\nkept\nlast\n")
    try:
        for section in parse_patch(mutated(rng, PATCH, PATCH.splitlines(keepends=True))):
            assert section.path.strip()
            result = apply_hunks(file, section.hunks, may_quote=True)
            assert b"kept\n" in result
    except ToolError as problem:
        assert re.search("patch|section|hunk", str(problem))


@fuzz(500)
def test_a_hunk_changes_the_first_place_that_has_its_lines(rng):
    lines = rng.choices(["a\n", "b\n", "ab\n", " a\n"], k=rng.randint(1, 12))
    start = rng.randrange(len(lines))
    old = lines[start : start + rng.randint(1, 3)]
    first = next(at for at in range(len(lines)) if lines[at : at + len(old)] == old)
    expected = [*lines[:first], "new\n", *lines[first + len(old) :]]
    assert patched("".join(lines), "".join(f"-{line}" for line in old) + "+new\n") == "".join(expected)


def test_a_hunk_that_nearly_matches_everywhere_is_looked_for_once():
    assert patched("aa\n" * 200_000 + "b\n", "-aa\n" * 100_000 + "-b\n") == "aa\n" * 100_000


def test_a_hunk_has_a_limit_on_spare_blank_lines():
    assert patched("a\n", "-a\n" + "\n" * 100) == ""
    with pytest.raises(ToolError, match="was not found"):
        patched("a\n", "-a\n" + "\n" * 101)


def test_a_section_has_a_limit_on_anchors():
    with pytest.raises(ToolError, match="at most 5,000 `@@` lines"):
        patched("a\n", "@@ a\n" * 5001 + "+b\n")


@pytest.mark.parametrize("repeated", [" ", "\n", "*** End Patch\n", "<<a "])
def test_a_long_patch_with_no_end_is_refused_in_one_pass(repeated):
    with pytest.raises(ToolError, match="must begin with"):
        parse_patch("*** Begin Patch\n" + repeated * (MILLION // len(repeated)) + "!")


@fuzz(1000)
def test_damaged_front_matter_gives_plain_values_or_a_problem(rng):
    try:
        settings, body = split_front_matter(mutated(rng, FRONT_MATTER, YAML_WORDS))
    except ToolError as problem:
        assert "front matter" in str(problem)
    else:
        assert json.loads(json.dumps([settings, body], ensure_ascii=False).encode()) == [settings, body]


@pytest.mark.parametrize(
    "value",
    [
        "[" * 15_000 + "]" * 15_000,
        "\n  " + "- " * 15_000 + "a",
        "\n  a0: &a0 [x, x]" + "".join(f"\n  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(100)),
    ],
    ids=["brackets", "dashes", "aliases"],
)
def test_front_matter_that_would_explode_stays_text(value):
    assert split_front_matter(f"---\nkey: {value}\n---\n")[0] == {"key": " ".join(value.split())}


@fuzz(300)
def test_comments_are_taken_out_of_json_and_its_strings_are_kept(rng):
    strings = [soup(rng, [*ODD_TEXT, "//", "/*", "*/", ",]"]) for _ in range(3)]
    gap = rng.choice([",", ', // "\n', ", /* ' */"])
    assert json.loads(without_comments(f"[{gap.join(map(json.dumps, strings))},]")) == strings


@fuzz(300)
def test_damaged_hooks_are_read_or_named_as_a_problem(rng):
    is_toml = rng.random() < 0.5
    valid = b'[[hooks.Stop]]\ncommand = "a"\nat = 07:00:00\n' if is_toml else b'{"hooks": {"Stop": [{"a": 1},]}} // b'
    found = hooks_in(mutated_bytes(rng, valid, ["[", "{", ".", "nan", "9" * 5000]), is_toml=is_toml)
    assert not found or list(json.loads(found)) in (["hooks"], ["problem"])


@fuzz(300)
def test_a_damaged_configuration_is_read_or_refused_by_its_name(rng, tmp_path):
    valid = b'model = "a/b"\n[permissions]\ndeny = ["Read(.env)"]\n[connections.a]\nmax_retries = 3\n'
    try:
        parse_config(mutated_bytes(rng, valid, ["[", "{", ".", "=", "inf", "9" * 5000]), tmp_path / "config.toml")
    except MoorageError as error:
        assert "config.toml" in error.message


@pytest.mark.parametrize(
    "text",
    [
        "a." * 2000 + "a = 1",
        '"a" . ' * 2000 + "a = 1",
        "a = " + "[" * MILLION,
        "a = " + "{a.a.a.a = " * 50 + "1" + "}" * 50,
    ],
    ids=["dotted", "quoted", "arrays", "tables"],
)
def test_deep_toml_is_refused(text):
    with pytest.raises(ValueError, match="nests more than 64 levels"):
        parse_toml(text)


def test_a_long_dotted_key_is_refused_before_it_is_parsed():
    assert b"nests more than" in hooks_in(b"[hooks" + b".a" * 500_000 + b"]", is_toml=True)


@fuzz(200)
def test_a_dotenv_secret_is_found_after_any_lines(rng):
    before = mutated_bytes(rng, b"export A='b' # c\nURL=https://u:p@h\n", ["=", "#", "-----BEGIN "])
    line = rng.choice(["TOKEN={}", "# TOKEN = '{}' # old", 'export TOKEN="{}"  ']).format(SECRET)
    assert SECRET in masks_in_file(".env", b"A=1\n" + before.replace(b"\0", b"") + f"\n{line}\n".encode())


def test_a_dotenv_line_with_a_long_gap_is_read_in_one_pass():
    assert SECRET in masks_in_file(".env", f"# a=b{' ' * 300_000}c\nTOKEN={SECRET}".encode())


@fuzz(300)
def test_formatting_json_keeps_its_data_or_names_the_fault(rng):
    text = mutated(rng, '{"a": [1.50, {"b": "\\ud800é"}, null], "c": {}}', ["[", "]", "NaN", "[" * 2000])
    try:
        assert json.loads(format_json(text, sort_keys=True)) == json.loads(text)
    except ToolError as problem:
        assert re.search("not valid JSON|levels deep", str(problem))
