"""A stand-in for `gh`. Its state is the file `state.json` beside the link that it is run by."""

import json
import os
import sys
import time
from pathlib import Path

folder, words = Path(sys.argv[0]).parent, sys.argv[1:]
state = json.loads((folder / "state.json").read_text())
with (folder / "calls").open("a") as calls:
    print(json.dumps(words), file=calls)


def flag(name):
    return words[words.index(name) + 1]


def gate(name):
    if (folder / f"{name}.closed").exists():
        (folder / f"{name}.reached").write_text(str(os.getpid()))
    while (folder / f"{name}.closed").exists():
        time.sleep(0.02)


if state.get("error"):
    sys.exit(state["error"])
match words[:2]:
    case ["pr", "create"]:
        gate("before-create")
        number = len(state["pulls"]) + 1
        url = f"https://github.test/team/app/pull/{number}"
        pull = {"number": number, "url": url, "title": flag("--title"), "body": flag("--body"), "state": "OPEN"}
        state["pulls"].append(pull | {"headRefName": flag("--head"), "isDraft": "--draft" in words})
        (folder / "next.json").write_text(json.dumps(state))
        (folder / "next.json").replace(folder / "state.json")
        gate("after-create")
        print(url)
    case ["pr", "list"]:
        print(json.dumps([pull for pull in state["pulls"] if pull["headRefName"] == flag("--head")]))
    case ["pr", "view"]:
        pull = state["pulls"][int(words[2]) - 1]
        print(json.dumps({name: pull.get(name) for name in flag("--json").split(",")}))
    case ["run", "view"]:
        print(state["log"])
    case ["api", _]:
        print(json.dumps(state.get("inline", [])))
    case _:
        sys.exit(f"unknown command {words}")
