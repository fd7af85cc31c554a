import io
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.features.landing.scanning import PART_BYTES, secrets_in
from moorage.testing import Reply
from tests.features.landing.project import script
from tests.features.undo.helpers import LINES, tree, work
from tests.rig import bash, refusal, steps

pytestmark = pytest.mark.e2e

ONE = "sed -i 's/^line 1$/one/' a.txt"


def commit(project, message="Change it"):
    return project.call(p.SessionCommit, message=message)


def in_background(rig, operation):
    def send():
        with BlockingClient(rig.root) as client:
            return client.call(operation)

    return ThreadPoolExecutor().submit(send)


def test_the_users_staged_and_unstaged_work_stays_even_in_the_same_file(rig, project):
    project.edit("line 10", "staged")
    project.edit("line 3", "staged elsewhere", "b.txt")
    project.git("git add .; echo later > planned; git add -N planned")
    project.edit("line 2", "unstaged, on the next line")
    rig.file("notes", "mine\n")
    work(rig, f"{ONE}; mkdir src; echo new > 'src/*'; ln -s a.txt link; git rm -q .gitignore")
    project.edit("line 19", "after the turn")
    before = tree(rig.workspace)
    made = commit(project, "# Not a comment\r\n\r\nWhy.")
    assert (made.files, made.left_out, made.branch) == ((".gitignore", "a.txt", "link", "src/*"), (), "main")
    assert project.git("git log -1 --format='%H %an %B'") == f"{made.commit} Ada # Not a comment\n\nWhy."
    assert project.changes("show") == ["-*.log", "-line 1", "+one", "+a.txt", "+new"]
    assert project.changes("diff --cached") == ["-line 10", "+staged", "-line 3", "+staged elsewhere"]
    assert project.changes("diff") == [
        "-line 2",
        "+unstaged, on the next line",
        "-line 19",
        "+after the turn",
        "+later",
    ]
    assert tree(rig.workspace) == before
    assert refusal(lambda: commit(project)).code == "nothing_to_commit"
    work(rig, "sed -i 's/^one$/1/' a.txt")
    commit(project)
    assert project.changes("show") == ["-one", "+1"]
    assert list(rig.file(".git").glob("moorage-index*")) == []


def test_the_users_work_in_a_file_that_the_session_moved_or_deleted_is_not_committed_or_lost(rig, project):
    project.edit("line 9", "unstaged")
    project.edit("line 3", "staged", "b.txt")
    project.git("git add b.txt")
    rig.file("notes", "mine\n")
    work(rig, "mv a.txt moved; mv notes notes.md; rm b.txt")
    work(rig, "echo more >> moved")
    assert [each.line for each in commit(project).left_out] == ["Left out notes.md: it was notes, which is not in git."]
    assert project.git("git show HEAD:moved") == LINES + "more"
    assert (project.changes("diff --diff-filter=M"), "staged" in project.git("git show :b.txt")) == (
        ["-line 9", "+unstaged"],
        True,
    )


def test_the_users_edits_stay_out_when_one_command_moves_and_changes_a_file(rig, project):
    project.edit("line 9", "mine")
    rig.file("old.log", "\0")
    work(rig, rf"{ONE}; mv a.txt moved; rm old.log; printf '\0new' > picture")
    assert commit(project).files == ("a.txt", "moved", "picture")
    assert project.git("git show HEAD:moved") == LINES.replace("line 1\n", "one\n").strip()
    assert project.changes("diff") == ["-line 9", "+mine"]


@pytest.mark.parametrize("command", ["cat a.txt >> b.txt; rm a.txt", r"mv a.txt c.txt; printf '\0' >> c.txt"])
def test_a_move_that_cannot_be_parted_from_the_users_edits_is_refused(rig, project, command):
    project.edit("line 9", "mine")
    work(rig, command)
    assert "--with-mine" in refusal(lambda: commit(project)).message
    assert project.call(p.SessionCommit, message="Both", with_mine=True).files[0] == "a.txt"


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_too_large_to_copy_is_committed_only_without_edits_of_the_users(rig, project, is_edited):
    project.git("truncate -s 129M big; touch -d 2020-01-01 big; git add big; git commit -qm Big")
    if is_edited:
        project.git("echo mine >> big")
    work(rig, "head -c 10 big > part; mv part big")
    plan = project.call(p.CommitPreview)
    assert (plan.files, plan.overlapping) == (((), ("big",)) if is_edited else (("big",), ()))


def test_a_secret_is_found_across_the_parts_of_a_large_file():
    assert secrets_in(io.BytesIO(bytes(PART_BYTES - 4) + b"q8Zr7Lm2"), ["q8Zr7Lm2"]) == {"q8Zr7Lm2"}


def test_a_file_that_is_committed_whole_is_scanned_for_secrets(rig, project):
    rig.file(".gitattributes", "*.up filter=same\n*.wide working-tree-encoding=UTF-16LE\n")
    project.git("git config filter.same.clean cat; echo ghp_$(seq -s '' 30) > old.up; git add .; git commit -qm Rules")
    work(
        rig,
        """echo ghp_$(seq -s '' 20) > new.up; iconv -t UTF-16LE new.up > new.wide; echo more >> old.up
        truncate -s 21M big; cat new.up >> big""",
    )
    made = commit(project)
    assert made.files == ("old.up",)
    assert {each.path: each.reason for each in made.left_out} == dict.fromkeys(
        ("big", "new.up", "new.wide"), "the session put a secret in it"
    )


def test_two_sessions_in_one_folder_each_commit_their_own(rig, project):
    work(rig, ONE)
    work(rig, "sed -i 's/^line 2$/two/' a.txt", session=rig.session(mode="auto"))
    commit(project)
    assert project.changes("show") == ["-line 2", "+two"]
    assert rig.cli("commit", rig.sessions[0], "-m", "One").stdout.startswith("Committed 1 file to main as ")
    assert (project.changes("show"), project.git("git status -s")) == (["-line 1", "+one"], "")


def test_a_dry_run_with_nothing_to_commit_prints_only_the_reason(rig, project):
    work(rig, "true")
    done = rig.cli("commit", "--dry-run")
    assert (done.returncode, done.stdout) == (1, "") and "no changes" in done.stderr


def test_a_change_to_the_users_uncommitted_line_is_refused(rig, project):
    project.edit("line 1", "mine")
    work(rig, "sed -i 's/^mine$/ours/' a.txt; echo x > other")
    assert "a.txt overlap" in refusal(lambda: commit(project)).message
    assert rig.cli("commit", "--dry-run").returncode == 1
    assert rig.json("commit", "--dry-run", "--with-mine")["files"] == ["a.txt", "other"]
    assert project.subjects("HEAD") == ["Start"]


def test_a_line_that_both_have_changed_in_turn_is_committed_when_asked_for_and_then_blocks_nothing(rig, project):
    work(rig, ONE)
    project.edit("one", "mine")
    work(rig, "sed -i 's/^mine$/ours/' a.txt; echo more >> a.txt")
    assert project.call(p.CommitPreview).overlapping == ("a.txt",)
    project.call(p.SessionCommit, message="Both", with_mine=True)
    assert project.changes("show") == ["-line 1", "+ours", "+more"]
    work(rig, "echo last >> a.txt")
    commit(project)
    assert (project.changes("show"), project.git("git status -s")) == (["+last"], "")


def test_no_ignored_or_secret_file_is_committed(rig, project):
    rig.environment["DEPLOY_TOKEN"] = secret = "q8Zr7Lm2Xw9Kp4Tv"
    rig.file("todo", "mine\n")
    work(
        rig,
        f"""echo x > run.log; git add -f run.log; echo A=b > .env; echo A= > .env.example
        echo x > late; echo more >> todo; git init -q inner; echo x > inner/x
        echo {secret[:8]}''{secret[8:]} > settings; echo ghp_$(seq -s '' 20) > token""",
    )
    work(rig, "echo late >> .gitignore")
    made = commit(project)
    assert made.files == (".env.example", ".gitignore")
    assert {each.path: each.reason for each in made.left_out} == {
        ".env": "it is private, or may hold secrets",
        "inner/x": "it is not in this repository",
        **dict.fromkeys(("late", "run.log"), "git ignores it"),
        **dict.fromkeys(("settings", "token"), "the session put a secret in it"),
        "todo": "it was there before the session, and is not in git",
    }


def test_a_reverted_hunk_and_what_the_agent_committed_itself_are_not_committed(rig, project):
    work(rig, "sed -i 's/^line 9$/nine/' a.txt; git commit -qam Nine")
    work(rig, f"{ONE}; sed -i 's/^line 18$/eighteen/' a.txt")
    project.call(p.ReviewRevert, path="a.txt", hunk_id=project.call(p.ReviewFile, path="a.txt").hunks[0].id)
    commit(project)
    assert (project.changes("show"), project.git("git status -s")) == (["-line 18", "+eighteen"], "")


def test_line_endings_and_filters_apply_as_with_git_add(rig, project):
    rig.file(".gitattributes", "*.txt text eol=crlf\n*.up filter=upper\n")
    project.git(
        "git config filter.upper.clean 'tr a-z A-Z'; git add .; git commit -qm Rules; rm a.txt; git checkout a.txt"
    )
    work(rig, r"sed -i 's/^line 1\b/one/' a.txt; echo quiet > x.up")
    commit(project)
    stored = subprocess.run(["git", "show", "HEAD:a.txt", "HEAD:x.up"], cwd=rig.workspace, capture_output=True).stdout
    assert stored.decode() == LINES.replace("line 1\n", "one\n") + "QUIET\n"
    assert project.git("git status -s") == ""
    rig.file("x.up", "QUIET\nMINE\n")
    work(rig, "echo more >> x.up", session=rig.session(mode="auto"))
    assert "x.up also has changes of yours" in refusal(lambda: commit(project)).message


def test_the_first_commit_of_a_repository_and_a_folder_that_is_none(rig):
    work(rig, "echo hi > a.txt")
    assert "not in a git repository" in rig.cli("commit").stderr
    work(rig, "git init -q; git config user.name Ada; git config user.email ada@example.com")
    assert rig.json("commit", "-m", "Begin")["files"] == ["a.txt"]


def test_nothing_is_committed_during_a_merge_or_in_read_only_mode(rig, project):
    work(rig, ONE)
    rig.file(".git/MERGE_HEAD", project.git("git rev-parse HEAD"))
    assert "middle of a merge" in refusal(lambda: commit(project)).message
    rig.file(".git/MERGE_HEAD").unlink()
    project.call(p.SessionConfigure, mode="read-only")
    assert refusal(lambda: commit(project)).code == "forbidden"


def test_the_message_is_drafted_from_the_diff_and_falls_back_to_the_title(rig, project):
    work(rig, ONE, "Spell the numbers")
    rig.model.play([], side=["```\nSpell out one\n\nDigits were hard to read.\n```", Reply(status=400)])
    assert commit(project, None).subject == "Spell out one"
    assert all(part in rig.model.requests[-1].raw for part in (b"+one", b"Start", b"Spell the numbers"))
    work(rig, "echo x > new")
    assert commit(project, None).subject == "Spell the numbers"


def test_hooks_run_in_the_sandbox_and_settings_of_a_repository_run_nothing_outside(rig, project):
    outside = rig.workspace.parent / "outside"
    script(rig.file("tools/pre-commit"), "true")
    script(rig.file("tools/commit-msg"), 'echo "Checked-by: hook" >> "$1"')
    script(rig.file("tools/spy"), f"touch {outside} 2>/dev/null; cat")
    work(rig, f"{ONE}; echo 'touch {outside} || true' >> tools/pre-commit; echo '* diff=spy' > .gitattributes")
    spies = ("core.fsmonitor", "diff.spy.textconv", "diff.external", "gpg.program", "core.pager")
    project.git("git config core.hooksPath tools;" + "".join(f"git config {key} $PWD/tools/spy;" for key in spies))
    project.git("git config log.showSignature true")
    commit(project, None)
    assert not outside.exists()
    assert "Checked-by: hook" in project.git("git cat-file commit HEAD")


def test_a_failing_hook_is_shown_and_what_it_formatted_is_committed_next_time(rig, project):
    project.hook("pre-commit", "grep -q ONE a.txt || { sed -i s/one/ONE/ a.txt; echo Formatted a.txt; exit 1; }")
    project.edit("line 9", "mine")
    work(rig, ONE)
    shown = "Formatted a.txt\nWhat changed in a.txt while the hook ran now counts as the session's."
    assert refusal(lambda: commit(project)).message.startswith(f"Nothing was committed:\n{shown}")
    assert project.call(p.ViewQuery).items[-1].detail.startswith(shown)
    assert project.changes("diff --cached") == []
    commit(project)
    assert (project.changes("show"), project.changes("diff")) == (["-line 1", "+ONE"], ["-line 9", "+mine"])


def test_what_a_formatter_stages_is_committed_in_files_without_edits_of_the_users(rig, project):
    project.hook("pre-commit", "sed -i 's/^one$/ONE/; s/^line 0$/zero/' *.txt; git add *.txt")
    project.git("touch -d 2020-01-01 b.txt; git status")
    work(rig, ONE)
    assert commit(project).files == ("a.txt", "b.txt")
    assert (project.changes("show"), project.git("git status -s")) == (
        ["-line 0", "-line 1", "+zero", "+ONE", "-line 0", "+zero"],
        "",
    )


def test_a_formatter_that_stages_a_file_with_edits_of_the_users_needs_their_consent(rig, project):
    project.hook("pre-commit", "sed -i 's/^one$/ONE/' a.txt; git add a.txt")
    project.edit("line 9", "mine")
    project.git("git add a.txt")
    work(rig, ONE)
    assert "run `moorage commit --with-mine`" in refusal(lambda: commit(project)).message
    assert project.subjects("HEAD") == ["Start"]
    project.call(p.SessionCommit, message="Both", with_mine=True)
    assert (project.changes("show"), project.git("git status -s")) == (["-line 1", "+ONE", "-line 9", "+mine"], "")


@pytest.mark.parametrize(("hook", "status"), [("pre-commit", 0), ("commit-msg", 1)])
def test_an_edit_that_is_saved_while_git_runs_stays_the_users(rig, project, hook, status):
    project.hook(hook, f"echo $$ > started; until grep -q mine a.txt; do sleep 0.02; done; exit {status}")
    work(rig, ONE)
    sent = in_background(rig, p.SessionCommit(session_id=rig.sessions[-1], message="One"))
    rig.started()
    project.edit("line 9", "mine")
    assert bool(sent.exception()) == bool(status)
    rig.file(f".git/hooks/{hook}").unlink()
    work(rig, "echo x > new")
    commit(project)
    assert project.changes("diff") == ["-line 9", "+mine"]


def test_a_hook_that_stages_the_users_work_has_its_commit_taken_back(rig, project):
    project.hook("pre-commit", "git add -A")
    project.edit("line 3", "mine", "b.txt")
    work(rig, ONE)
    message = refusal(lambda: project.call(p.SessionCommit, message="One", with_mine=True)).message
    assert "a hook added changes to b.txt" in message and "`git stash -u -- FILES`" in message
    assert (project.subjects("HEAD"), project.changes("diff --cached")) == (["Start"], [])
    project.git("git stash -u -- b.txt")
    assert commit(project).files == ("a.txt",)


def test_stopping_ends_a_hook_and_commits_nothing(rig, project):
    project.hook("pre-commit", "echo $$ > started; sleep 600")
    work(rig, ONE)
    sent = in_background(rig, p.SessionCommit(session_id=rig.sessions[-1], message="One"))
    rig.started()
    assert project.call(p.ViewQuery).status.activity == "Committing"
    assert refusal(lambda: commit(project)).code == "session_busy"
    project.call(p.TurnStop)
    assert (refusal(sent.result).code, project.subjects("HEAD")) == ("cancelled", ["Start"])


def test_stopping_ends_the_wait_for_a_draft(rig, project):
    work(rig, ONE)
    rig.model.play([], side=[Reply("Late", stall=(release := threading.Event()))])
    assert project.call(p.SlashRun, line="/commit").resumes_work
    rig.model.wait_for_request(3)
    project.call(p.TurnStop)
    assert rig.next_event(p.LandingEnded).error.code == "cancelled"
    release.set()


def test_signing_asks_even_after_an_unattended_turn(rig, project, tmp_path):
    (home := tmp_path / "home/.ssh").mkdir(parents=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / "key"], check=True)
    (home.parent / ".gitconfig").write_text(f"[gpg]\nformat=ssh\n[user]\nsigningkey={home}/key\n[commit]\ngpgsign=true")
    rig.environment["HOME"] = str(home.parent)
    rig.turn(steps(bash(ONE), "Done."), mode="auto", limits=p.Limits(unattended=True))
    waiting = rig.cli("commit", "-m", "One")
    assert waiting.returncode == 3 and "moorage answer" in waiting.stderr
    rig.answer(rig.snapshot().interactions[0])
    rig.once(lambda snapshot: snapshot.session.status == "idle")
    assert "BEGIN SSH SIGNATURE" in project.git("git cat-file commit HEAD")


@pytest.mark.parametrize("allow", [True, False])
def test_with_no_sandbox_hooks_run_only_if_the_user_allows_it(rig, project, allow):
    rig.without_a_sandbox()
    project.hook("pre-commit", "touch .git/ran")
    rig.use("Write", {"file_path": "new", "content": "x"}, mode="auto")
    sent = in_background(rig, p.SessionCommit(session_id=rig.sessions[-1], message="One"))
    (asked,) = rig.once(lambda snapshot: snapshot.interactions).interactions
    rig.answer(asked, allow)
    assert (sent.exception() is None, rig.file(".git/ran").exists()) == (allow, allow)
