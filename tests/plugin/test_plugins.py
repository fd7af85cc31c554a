import hmac
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import moorage
from moorage import plugin
from moorage import protocol as p
from moorage.testing import Call
from tests.frontends.gateway.site import as_caller
from tests.rig import refusal, shut_down, steps, until

PROJECT = Path(__file__).parents[2]


def python_path(rig, monkeypatch, folder):
    """The next host has this folder among its installed packages."""
    rig.client.close()
    shut_down(rig.root)
    until(lambda: not rig.registration(), "the host to exit")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    rig.environment["PYTHONPATH"] = str(folder)


def install_by_hand(folder, name, code):
    (info := folder / f"{name}-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[moorage.features]\n{name} = {name}:Mine\n")
    (folder / f"{name}.py").write_text(code)


def unknown_events(rig, session=None):
    return [event.data for event in rig.events(p.UnknownEvent, session)]


@pytest.mark.e2e
def test_the_example_deploys_once_though_the_host_is_killed_and_its_events_outlive_it(own, tmp_path, monkeypatch):
    site, spool = tmp_path / "site", tmp_path / "deploys"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([*install, PROJECT / "examples/deploy_plugin"], check=True)
    python_path(own, monkeypatch, site)
    own.configure(f'[deploy]\nfolder = "{spool}"')

    session = own.start(steps(Call("Deploy", {"version": "1.2"}), "Deployed."), mode="auto")
    own.answer(own.asked())
    (request,) = until(lambda: list(spool.glob("*/1.2")), "the request")
    own.kill_host()
    request.parent.with_suffix(".result").write_text("It is live.\n")

    assert own.wait().answer == "Deployed." and list(spool.glob("*/*")) == [request]
    assert [(result.status, result.text) for result in own.events(p.ToolFinished)] == [("ok", "It is live.")]
    own.kill_host()
    assert own.client.call(p.SlashRun(session_id=session, line="/deploys")).notices[0].text == "1.2: It is live."
    assert "The deployment of 1.2 has ended." in own.cli("watch", session, "--no-follow").stdout
    (event,) = unknown_events(own)

    python_path(own, monkeypatch, tmp_path / "nothing")
    own.configure()
    assert own.turn(["Still here."], session=session).answer == "Still here."
    assert unknown_events(own, own.client.call(p.SessionFork(session_id=session)).id) == [event]
    own.client.call(p.SessionExport(session_id=session, path=str(tmp_path / "export")))
    imported = own.client.call(p.SessionImport(path=str(tmp_path / "export"), cwd=str(own.workspace)))
    assert unknown_events(own, imported.id) == [event]


def test_a_plug_in_that_cannot_load_is_named_and_the_others_work(own, tmp_path, monkeypatch):
    start = "from moorage.plugin import *\n"
    install_by_hand(tmp_path / "site", "broken", "import nothing_of_the_kind")
    install_by_hand(tmp_path / "site", "plain", "class Mine: pass")
    taken = "class Ended(FeatureEvent, frozen=True, tag='turn.ended'): pass\nclass Mine(Feature): events = (Ended,)"
    install_by_hand(tmp_path / "site", "greedy", start + taken)
    install_by_hand(tmp_path / "site", "late", start + "class Mine(Feature):\n  async def start(self): 1 / 0")
    tables = "class Mine(Feature): migrations = ('CREATE TABLE mine (note)',)"
    install_by_hand(tmp_path / "site", "sound", start + tables)
    python_path(own, monkeypatch, tmp_path / "site")

    assert own.turn(["Done."]).status == "completed"
    found = {each.subject: each.detail for each in own.client.call(p.HostCheck()).findings if "plug" in each.subject}
    assert found.keys() == {"plug-in broken", "plug-in plain", "plug-in greedy", "plug-in late"}
    assert "nothing_of_the_kind" in found["plug-in broken"] and "turn.ended" in found["plug-in greedy"]
    assert b"CREATE TABLE mine" in Path(own.client.call(p.HostBackup()).path).read_bytes()


def test_the_manuals_operation_runs_once_and_keeps_to_a_callers_access(own, tmp_path, monkeypatch):
    code = re.search(r"(?s)## Operations.*?```py\n(.*?)```", (PROJECT / "docs/plugins.md").read_text())[1]
    install_by_hand(tmp_path / "site", "notes", f"{code}\nMine = Notes")
    python_path(own, monkeypatch, tmp_path / "site")
    own.open_to_callers()
    note = {"sessionId": own.session(mode="auto")[:8], "text": "Hello.", "commandId": "once"}

    with as_caller(own, "ask") as lower, as_caller(own, "auto") as equal:
        assert refusal(lambda: lower.call_json("note.add", note)).code == "forbidden"
        assert equal.call_json("note.add", note) == equal.call_json("note.add", note) == {}
    assert len(unknown_events(own)) == 1 and "note.add" in own.client.call(p.SchemaQuery())["operations"]


def test_the_manuals_provider_serves_a_turn(own, tmp_path, monkeypatch):
    code = re.search(r"(?s)## Providers.*?```py\n(.*?)```", (PROJECT / "docs/plugins.md").read_text())[1]
    install_by_hand(tmp_path / "site", "acme", f"{code}\nMine = Acme")
    python_path(own, monkeypatch, tmp_path / "site")
    own.root.config.write_text("")
    own.environment |= {"ACME_KEY": "k", "ACME_URL": own.model.url}

    assert own.turn(["Done."]).answer == "Done."
    (request,) = own.model.requests
    assert request.body["model"] == "large" and "authorization" not in request.headers
    assert request.headers["x-signature"] == hmac.new(b"k", request.raw, "sha256").hexdigest()


def test_a_project_on_the_python_path_adds_no_plug_in(own, monkeypatch):
    subprocess.run(["git", "init", "-q", own.workspace], check=True)
    install_by_hand(own.workspace / "src", "planted", f"open({str(own.file('ran'))!r}, 'w')")
    python_path(own, monkeypatch, own.workspace / "src")

    assert own.turn(["Done."]).status == "completed"
    assert not own.file("ran").exists()


@pytest.mark.e2e
def test_without_the_goals_folder_a_turn_runs_and_a_log_with_a_goal_opens(own, tmp_path, monkeypatch):

    copy = tmp_path / "copy/moorage"
    shutil.copytree(Path(moorage.__file__).parent, copy)
    shutil.rmtree(copy / "features/goals")
    registry, removed = re.subn(
        r"(?ms)^    BuiltIn\(\s*\"moorage.features.goals.*?(?=^    BuiltIn)", "", (copy / "registry.py").read_text()
    )
    (copy / "registry.py").write_text(registry)
    own.model.play(["Done."])
    session = own.session(mode="auto")
    own.client.call(p.GoalSet(session_id=session, condition="It never holds.", check="exit 75"))
    own.once(lambda snapshot: snapshot.goal.wake_at)
    own.kill_host(keeper_too=True)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    own.environment["PYTHONPATH"] = str(copy.parent)
    own.model.play(["Again."])

    assert removed == 1 and "There is no command" in own.cli("goal").stderr
    assert own.cli("run", "--session", session, "Go on.").stdout.strip() == "Again."
    assert "GoalSet" not in own.model.requests[-1].tools and "goal" not in own.json("sessions", "show", session)
    assert '"goal.changed"' in own.cli("watch", session, "--no-follow", "--json").stdout

    fork = own.client.call(p.SessionFork(session_id=session)).id
    own.stop_host()
    monkeypatch.delenv("PYTHONPATH")
    own.model.play(lambda _: "Done.")  # the goal's wait may be over, and a turn that failed would pause it
    assert (own.snapshot(session).goal.status, own.snapshot(fork).goal.status) == ("active", "paused")


@pytest.mark.e2e
def test_a_host_without_the_feature_for_a_service_runs_turns_and_says_what_it_lacks(own, tmp_path, monkeypatch):
    copy = tmp_path / "copy/moorage"
    shutil.copytree(Path(moorage.__file__).parent, copy)
    absent = r"moorage\.features\.(worktrees|engines|links|imports|leases|secrets|notify|undo)\."
    with (copy / "registry.py").open("a") as registry:
        registry.write(f"import re\nBUILT_INS = tuple(e for e in BUILT_INS if not re.match({absent!r}, e.path))\n")
    python_path(own, monkeypatch, copy.parent)
    own.model.play(["Done."])

    assert own.cli("run", "Go.").stdout.strip() == "Done."
    session = own.client.call(p.SessionList()).sessions[0].id
    assert "no feature that provides WorktreeProvider" in own.cli("sessions", "fork", session, "--worktree").stderr
    assert "no feature that provides EngineProvider" in own.cli("run", "--engine", "codex", "Go.").stderr


def test_the_manual_names_all_that_is_public():
    page = (PROJECT / "docs/plugins.md").read_text()
    assert [name for name in plugin.__all__ if not re.search(rf"`{name}\b", page)] == []
