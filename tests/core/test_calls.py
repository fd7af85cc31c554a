"""Calls in the spellings of other agents."""

import json

import pytest

from moorage.core.aliases import suggest_tool, tools_for_family
from moorage.core.calls import translate
from moorage.core.values import ToolSpec
from moorage.tools.toolbox import default_tools

FIELDS = {"count": {"type": "integer"}, "file_path": {"type": "string"}}
SPECS = {tool.name: tool.spec() for tool in default_tools(None, None, None)}
SPECS["mcp__a__read"] = ToolSpec(name="mcp__a__read", description="", parameters={"properties": FIELDS})
SWAP = {"old_string": "a", "new_string": "b"}
PATCH = "*** Begin Patch\n*** Add File: $f\n+x\n*** End Patch"


def ours(name, arguments):
    name, text = translate(name, arguments if isinstance(arguments, str) else json.dumps(arguments), SPECS)
    return name, json.loads(text)


@pytest.mark.parametrize(
    ("name", "given", "tool", "meant"),
    [
        ("Read", {"file_path": "f", "limit": None}, "Read", {"path": "f"}),
        (
            "functions.read_file",
            {"filePath": "f", "start_line": 3, "end_line": 4},
            "Read",
            {"path": "f", "offset": 3, "limit": 2},
        ),
        (
            "str_replace_editor",
            {"command": "view", "path": "f", "view_range": [2, -1]},
            "Read",
            {"path": "f", "offset": 2},
        ),
        ("edit", {"path": "f", "oldText": "a", "newText": "b"}, "Edit", {"path": "f", **SWAP}),
        (
            "MultiEdit",
            {"file_path": "f", "edits": '[{"oldString": "a", "new_str": "b"}]'},
            "Edit",
            {"path": "f", "edits": [SWAP]},
        ),
        (
            "Write",
            {"path": "f", "content": {"a": [1]}},
            "Write",
            {"path": "f", "content": '{\n  "a": [\n    1\n  ]\n}\n'},
        ),
        ("Write", {"path": "f.json", "content": []}, "Write", {"path": "f.json", "content": "[]\n"}),
        ("Write", {"path": "f.txt", "content": ["a"]}, "Write", {"path": "f.txt", "content": ["a"]}),
        ("Write", {"path": "f", "file_path": "g"}, "Write", {"path": "f", "file_path": "g"}),
        ("exec_command", {"cmd": "ls", "workdir": "d", "yield_time_ms": 9}, "Bash", {"command": "ls", "workdir": "d"}),
        ("shell", {"command": ["bash", "-lc", "a | b"]}, "Bash", {"command": "a | b"}),
        ("shell", {"command": ["echo", "a b"]}, "Bash", {"command": "echo 'a b'"}),
        (
            "Bash",
            {"command": "x", "timeout": 120_000, "description": "X"},
            "Bash",
            {"command": "x", "timeout_ms": 120_000},
        ),
        ("bash", {"command": "x", "timeout": "30"}, "Bash", {"command": "x", "timeout_ms": 30_000}),
        (
            "Bash",
            {"command": "x", "dangerouslyDisableSandbox": True},
            "Bash",
            {"command": "x", "needs": ["unsandboxed"]},
        ),
        (
            "Bash",
            {"command": "x", "needs": "network", "shell": "fish"},
            "Bash",
            {"command": "x", "needs": ["network"], "shell": "fish"},
        ),
        ("Bash", json.dumps('{"command": "x"}'), "Bash", {"command": "x"}),
        ("apply_patch", {"input": PATCH}, "Edit", {"patch": PATCH}),
        ("apply_patch", PATCH, "Edit", {"patch": PATCH}),
        (
            "Bash",
            {"command": f"cd 'a b' && apply_patch <<'E'\n{PATCH}\nE\n"},
            "Edit",
            {"patch": PATCH, "shell_folder": "a b"},
        ),
        ("shell", {"command": ["apply_patch", PATCH]}, "Edit", {"patch": PATCH, "shell_folder": "."}),
        ("call_tool", {"name": "read_file", "arguments": '{"file_path": "f"}'}, "Read", {"path": "f"}),
        (
            "call_tool",
            {"name": "mcp__a__read", "count": "2", "file_path": "1"},
            "mcp__a__read",
            {"count": 2, "file_path": "1"},
        ),
        ("NoSuch", {"file_path": "f"}, "NoSuch", {"file_path": "f"}),
    ],
)
def test_a_call_is_put_into_our_terms_as_far_as_its_meaning_is_certain(name, given, tool, meant):
    assert ours(name, given) == (tool, meant)


@pytest.mark.parametrize("command", [f"apply_patch <<E\n{PATCH}\nE\nrm x\nE", f"rm x; apply_patch <<E\n{PATCH}\nE"])
def test_a_script_that_does_more_than_patch_stays_a_command(command):
    assert ours("Bash", {"command": command}) == ("Bash", {"command": command})


def test_a_call_in_our_own_terms_keeps_its_text():
    text = '{ "command": "é",  "pty": false }'
    assert translate("Bash", text, SPECS) == ("Bash", text)


@pytest.mark.parametrize("family", ["claude", "gemini", "gpt"])
def test_every_name_that_a_family_is_offered_is_taken_back(family):
    for spec in tools_for_family(family, [spec for spec in SPECS.values() if spec.name != "mcp__a__read"]):
        tool, arguments = ours(spec.name, dict.fromkeys(spec.parameters["properties"], 5000))
        assert len(arguments) == len(spec.parameters["properties"])
        assert arguments.keys() <= {*SPECS[tool].parameters["properties"], "patch"}


def test_an_unknown_tool_leads_to_the_one_that_does_its_work():
    offered = ["Read", "task_create"]
    assert [suggest_tool(name, offered) for name in ("TodoWrite", "Raed", "WebSearch")] == [
        "task_create and task_update",
        "Read",
        None,
    ]
