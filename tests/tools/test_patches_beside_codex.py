"""Random patches give the same bytes here as with Codex's own applier."""

import random
import shutil
import subprocess

import pytest

from moorage.testing import Call, Reply
from tests.frontends.acp import peers
from tests.workspace.test_patches import patch

PATCHES = 150
LINES = ["a", "b", "", "  a", "a  ", "def f():", "\treturn é", "it isn\u2019t", "}", "x = 1", "x = 2", "@ c", "- d"]


def random_hunks(chance, lines):
    hunks, at = [], 0
    while at < len(lines) and (not hunks or chance.random() < 0.7):
        start = chance.randrange(at, len(lines))
        end = min(len(lines), start + chance.randint(1, 4))
        anchor = lines[chance.randrange(at, start)] if start > at and chance.random() < 0.3 else ""
        hunks.append(f"@@ {anchor}" if anchor.strip() else "@@")
        for line in lines[start:end]:
            sloppy = line.strip().replace("\u2019", "'") if chance.random() < 0.1 else line
            hunks.append(chance.choice(" -") + sloppy)
            hunks += [f"+{chance.choice(LINES)}"] * (chance.random() < 0.3)
        hunks += [f"+{chance.choice(LINES)}"] + ["*** End of File"] * (end == len(lines) and chance.random() < 0.5)
        at = end
    return hunks + ["@@", "+appended"] * (chance.random() < 0.15)


def random_patch(chance, folder):
    """Also makes the files that it applies to."""
    folder.mkdir(parents=True)
    sections = []
    for number in range(chance.randint(1, 4)):
        name, lines = f"{folder.name}/f{number}", chance.choices(LINES, k=chance.randint(1, 14))
        kind, ending = chance.choice(["Add", "Delete", "Update", "Update", "Move"]), chance.choice(["\n", "\n", "\r\n"])
        if kind == "Add":
            sections += [f"*** Add File: {name}/new", *(f"+{line}" for line in lines)]
            continue
        has_end = not lines[-1] or chance.random() < 0.8
        (folder.parent / name).write_bytes((ending.join(lines) + ending * has_end).encode())
        if kind == "Delete":
            sections.append(f"*** Delete File: {name}")
        else:
            move = [f"*** Move to: {folder.name}/moved/{number}"] * (kind == "Move")
            sections += [f"*** Update File: {name}", *move, *random_hunks(chance, lines)]
    return patch(*sections)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.e2e
@pytest.mark.skipif(bool(peers.missing()), reason=str(peers.missing()))
def test_patches_give_the_same_bytes_as_codex(rig, tmp_path):
    chance, theirs = random.Random(1), tmp_path / "theirs"
    patches = [random_patch(chance, rig.workspace / f"case{number}") for number in range(PATCHES)]
    shutil.copytree(rig.workspace, theirs)
    (codex,) = peers.MODULES.glob("@openai/codex-*/vendor/*/bin/codex")
    command = ["unshare", "--map-root-user", "--net", codex, "--codex-run-as-apply-patch"]
    accepted = [subprocess.run([*command, text], cwd=theirs, capture_output=True).returncode == 0 for text in patches]
    rig.turn([Reply(calls=[Call("apply_patch", {"input": text}) for text in patches]), "Done."], mode="auto")
    assert sum(accepted) > PATCHES * 0.8
    for number, (text, result) in enumerate(zip(patches, rig.model.requests[-1].results, strict=True)):
        if accepted[number]:
            assert contents(rig.workspace / f"case{number}") == contents(theirs / f"case{number}"), (text, result)
