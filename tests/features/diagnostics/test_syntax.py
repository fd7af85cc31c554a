from pathlib import Path

import pytest

from moorage.features.diagnostics.findings import text_of
from moorage.features.diagnostics.syntax import new_errors
from moorage.testing import Call
from tests.rig import steps

# A correct file, and a text in it whose removal breaks it on this line.
SAMPLES = {
    "a.py": ("x = 1\ndef f(a):\n    return a\n", ":", 2),
    "a.js": ("let x = 1;\nconst f = (a) => <b>{a}</b>;\n", ")", 2),
    "a.ts": ("let x = 1;\nfunction f(a: number): number { return a; }\n", ")", 2),
    "a.tsx": ("let x = 1;\nconst f = (a: string) => <b>{a}</b>;\n", ")", 2),
    "a.go": ("package a\nfunc f(a int) int { return a }\n", ")", 2),
    "a.rs": ("use std::io;\nfn f(a: i32) -> i32 { a }\n", ")", 2),
    "A.java": ("class A {\n  int f(int a) { return a; }\n}\n", ";", 2),
    "a.c": ("int x;\nint f(int a) { return a; }\n", ")", 2),
    "a.cpp": ("int x;\nint f(int& a) { return a; }\n", ")", 2),
    "a.rb": ("x = 1\nputs(x + 1)\n", ")", 2),
    "a.sh": ("x=1\nif true; then echo; fi\n", "; fi", 2),
    "a.json": ('{"a": 1,\n "b": [2]}\n', "]", 2),
    "tsconfig.json": ('{ // strict\n "b": [2],\n}\n', ":", 2),
    "a.toml": ('a = 1\nb = "two"\n', " =", 1),
    "a.YML": ("a: !Ref b\nc: [1, 2]\n---\nd: 1\n", "]", 3),
}


def lines(name, before, after):
    return [finding.line for finding in new_errors(Path("/p", name), before, after)]


@pytest.mark.parametrize("name", SAMPLES)
def test_only_the_change_that_breaks_a_file_is_reported(name):
    good, needed, line = SAMPLES[name]
    bad = good.replace(needed, "", 1)
    assert lines(name, None, good) == lines(name, bad, good) == lines(name, bad, f"\n\n{bad}") == []
    assert lines(name, good, bad)[:1] == [line]
    assert lines(name, None, text_of(f"\ufeff{good}".replace("\n", "\r\n").encode())) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "type Pair[T] = tuple[T, T]\nx = f'{'a'}'\n"),
        ("a.yaml", "{{- if .Values.on }}\na: {{ .Values.a }}\n{{- end }}\n"),
        ("a.c", "API_EXPORT int WINAPI f(void) NOTHROW { FOR_EACH(x) { } }\n"),
        ("a.json", "[" * 100_000),
        ("a.txt", "def ("),
    ],
    ids=["newer Python", "a template", "macros", "too deep", "prose"],
)
def test_what_the_checker_cannot_judge_is_not_called_an_error(name, text):
    assert lines(name, None, text) == []


def test_bad_indentation_is_an_error():
    assert lines("a.py", None, "def f():\n    a = 1\n      b = 2\n") == [3]


def test_an_edit_and_a_patch_tell_the_model_with_no_set_up(rig):
    rig.file("app.py", "def f(a):\n    return a\n")
    patch = '*** Begin Patch\n*** Add File: a.json\n+{"a": }\n*** Add File: b.toml\n+a = 1\n*** End Patch'
    edit = Call("Edit", {"path": "app.py", "old_string": "f(a)", "new_string": "f(a"})
    rig.turn(steps(edit, Call("Edit", {"patch": patch}), "Done."), mode="auto")
    first, second = rig.model.requests[-1].results
    assert first.endswith("This change introduced errors:\napp.py:1: '(' was never closed")
    assert second.endswith("This change introduced errors:\na.json:1: Expecting value")


def test_the_check_can_be_switched_off(rig):
    rig.configure("[diagnostics]\nsyntax = false")
    assert "error" not in rig.use("Write", {"path": "a.json", "content": "{"}, mode="auto").text
