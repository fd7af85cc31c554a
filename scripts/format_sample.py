"""Writes a root in today's format to tests/formats, for every later release to open. Run it once for each format."""

import contextlib
import json
import os
import re
import subprocess
import tarfile

from moorage import protocol as p
from moorage.store.migrations import MIGRATIONS
from moorage.testing import Call, Reply, ScriptedModel
from tests.features.links.machines import Pair
from tests.frontends.gateway.site import Gateway
from tests.pictures import picture
from tests.rig import FULL_MODE, Rig, bash, shut_down, steps
from tests.store.test_formats import FORMATS, HOME, TOKEN, contents, sole_use_of_home

LEFT_OUT = ("root/run", "root/logs", "root/data/reserve", "root/config.toml")


def make_a_project(rig):
    rig.file(".moorage/config.toml", '[permissions]\ndeny = ["Bash(scuttle *)"]\n')
    for words in ("init -q --template=", "add .", "-c user.name=n -c user.email=n@example.com commit -qm Begin"):
        subprocess.run(["git", *words.split()], cwd=rig.workspace, check=True)
    project = rig.client.call(p.ProjectQuery(cwd=str(rig.workspace)))
    rig.client.call(p.ProjectTrust(cwd=project.folder, digest=project.digest))


def pursue_a_goal(rig):
    work = [
        Call("load_tools", {"group": "agents"}),
        Call("task_create", {"subject": "Count the boats"}),
        Call("Write", {"path": "boats.txt", "content": "ketch\n"}),
        bash("seq 9000"),
        bash("true", run_in_background=True),
        Call("Automation", {"action": "create", "prompt": "Count again.", "cron": "0 0 29 2 *", "time_zone": "UTC"}),
        Call("agent_spawn", {"prompt": "Name one.", "name": "namer"}),
        Call("agent_wait"),
    ]
    rig.model.play(lambda request: "Yawl." if request.prompts[0] == "Name one." else steps(*work, "Ünë.")(request))
    session, images = rig.session(), (picture((8, 8)),)
    rig.client.call(
        p.GoalSet(session_id=session, condition="Boats are listed.", check="test -s boats.txt", images=images)
    )
    assert rig.idle().goal.status == "achieved"
    rig.model.play(["Noted."])
    rig.client.call(p.SessionCompact(session_id=session))
    rig.idle()
    (automation,) = rig.client.call(p.AutomationList()).automations
    rig.client.call(p.AutomationPause(automation_id=automation.id))  # or its day would come


def work_in_a_worktree(rig):
    worktree = rig.client.call(p.WorktreeCreate(cwd=str(rig.workspace)))
    rig.turn(steps(bash("echo sloop > fleet.txt"), "Done."), "Work apart.", session=rig.session(cwd=worktree.cwd))


def fail_rename_and_rewind(rig):
    notes = (p.Attachment(name="notes.txt", data=b"tides"),)
    rig.turn(steps(bash("echo dinghy > tender.txt"), "Done."), "Go back.", attachments=notes)
    session, first = rig.sessions[-1], rig.wait().id
    rig.model.play(["Since you asked.", Reply("No.", status=400), Reply("No.", status=400)])
    rig.client.call(p.SideQuestionAsk(session_id=session, question="Why?", wait=True))
    rig.client.call(p.SessionRewind(session_id=session, turn_id=first, restore="files"))
    second = rig.turn(session=session).id
    rig.client.call(p.SessionRewind(session_id=session, turn_id=second, restore="conversation"))
    rig.turn(session=session)
    rig.client.call(p.SessionRename(session_id=session, title="A failure"))


def answer_and_leave_open(rig):
    ask = [Call("load_tools", {"group": "machines"}), Call("secret_request", {"label": "Lock"})]
    rig.start(steps(*ask, "Kept."), "Keep a secret.")
    rig.client.call(p.SecretProvide(interaction_id=rig.asked().id, value="open-sesame"))
    rig.wait()
    rig.start(steps(bash("touch always"), Call("Write", {"path": "asked", "content": "x"})), "Ask me.", mode="ask")
    rig.answer(rig.asked(), scope="project")
    rig.asked()


def set_up_accounts(rig):
    call = rig.client.call
    call(p.CredentialMutate(revision=call(p.ConnectionList()).revision, connection="openai", key="not-a-real-key"))
    call(p.PairingFinish(code=call(p.PairingBegin()).code, token=TOKEN, label="phone"))
    rig.cli("memory", "add", "--user", "The harbour is tidal.")
    with contextlib.closing(Rig(HOME / "box", HOME / "box-ws", rig.model, settings=FULL_MODE)) as box:
        with contextlib.closing(Gateway(box.root.path)) as gateway:
            Pair(rig, box, gateway).link()
        shut_down(box.root)


def never_expire(root):
    for file in (root.secrets / "pairings.json", root.secrets / "links.json"):
        file.write_text(re.sub(r'("expires(At|_at)":)[\d.]+', r"\g<1>8000000000", file.read_text()))


def packed(member):
    return None if member.name in LEFT_OUT else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    os.environ.clear()
    os.environ.update(PATH=os.defpath, HOME=str(HOME))
    with (
        sole_use_of_home(),
        ScriptedModel() as model,
        contextlib.closing(Rig(HOME / "root", HOME / "ws", model, settings=FULL_MODE)) as rig,
    ):
        for fill in (
            make_a_project,
            set_up_accounts,
            pursue_a_goal,
            work_in_a_worktree,
            fail_rename_and_rewind,
            answer_and_leave_open,
        ):
            fill(rig)
        expected = contents(rig)
        rig.stop_host()
        never_expire(rig.root)
        with tarfile.open(FORMATS / f"{len(MIGRATIONS)}.tar.gz", "w:gz") as archive:
            for name in ("root", "ws"):
                archive.add(HOME / name, name, filter=packed)
        (FORMATS / f"{len(MIGRATIONS)}.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
