import os
import subprocess
import threading
from pathlib import Path

from moorage import protocol as p
from moorage.testing import Reply

LINES = "".join(f"line {n}\n" for n in range(20))


def tree(folder):
    """Every file, link and folder outside `.git`, with its mode and content."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            content = path.readlink() if path.is_symlink() else None if path.is_dir() else path.read_bytes()
            found[str(path.relative_to(folder))] = (path.lstat().st_mode, content)
    return found


def work(rig, command, text="Do it.", session=None):
    """One command, in a turn of its own, in the default mode. The last session goes on, if there is one."""
    session = session or (rig.sessions[-1] if rig.sessions else rig.session(mode="auto"))
    return rig.use("Bash", {"command": command}, session=session, text=text)


def turn_with_a_pause(rig, before, meanwhile, after=(), session=None):
    """A turn in which `meanwhile` runs while the model thinks, between two lists of calls."""
    release, asked = threading.Event(), len(rig.model.requests) + len(before) + 1
    replies = [Reply(calls=[call]) for call in before]
    rest = [*(Reply(calls=[call]) for call in after), Reply("Done.")]
    rest[0] = Reply(rest[0].text, calls=rest[0].calls, stall=release)
    session = rig.start([*replies, *rest], session=session, mode="auto")
    rig.model.wait_for_request(asked)
    meanwhile()
    release.set()
    assert rig.wait(session).status == "completed"
    return session


def git(rig, script):
    prelude = 'git() { command git -c user.name=n -c user.email=n@example.com "$@"; }; '
    done = subprocess.run(["bash", "-ec", prelude + script], cwd=rig.workspace, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def undo(rig, session=None, **options):
    return rig.client.call(p.SessionUndo(session_id=session or rig.sessions[-1], **options))


def redo(rig, session=None, **options):
    return rig.client.call(p.SessionRedo(session_id=session or rig.sessions[-1], **options))


def diff(rig, session=None):
    return rig.client.call(p.SessionDiff(session_id=session or rig.sessions[-1])).turns


def trashed(rig):
    """The content of each item that the trash has from the workspace, with its path. Each is restored to read it."""
    found = set()
    (folder := rig.workspace.with_name("from-the-trash")).mkdir(exist_ok=True)
    for item in rig.client.call(p.TrashList(folder=str(rig.workspace))).items:
        rig.client.call(p.TrashRestore(id=item.id, to=str(folder / item.id)))
        found.add((str(Path(item.path).relative_to(rig.workspace)), (folder / item.id).read_bytes()))
    return found
