"""Everyday git in the sandbox, with the user's keys outside it. Every key and server is the test's own."""

import shutil
import subprocess

import pytest

from moorage import protocol as p
from moorage.testing import Reply
from moorage.workspace.repository import nested_repositories
from moorage.workspace.sandbox.git_settings import is_harmless
from tests.rig import bash, gated, steps
from tests.safety.conftest import as_one_user
from tests.safety.servers import basic, serving

PASSWORD = "Planted-" + "pass-8086"


def outside(rig, script):
    """The user's own shell."""
    done = subprocess.run(
        ["bash", "-ec", script], cwd=rig.workspace, env=rig.environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def repo(boxed):
    boxed.file("../.gitconfig", "[safe]\ndirectory = *\n")  # the user who runs the tests may not own it
    outside(boxed, "git init -qb main; git commit -qm first --allow-empty; git clone -q --bare . ../origin.git")
    return boxed


def approving(rig, *commands):
    """Runs them in a new session, answers each approval with "always", and returns the approvals and the results."""
    rig.start([Reply(calls=list(map(bash, commands))), "Done."], mode="auto")
    approvals = []
    while rig.wait().status == "waiting":
        approvals.append(rig.asked())
        rig.answer(approvals[-1], scope="project")
    return approvals, [result.text for result in rig.events(p.ToolFinished)]


@pytest.mark.parametrize(
    ("key", "value", "is_kept"),
    [
        ("branch.a.b.merge", "refs/heads/a", True),
        ("remote.origin.url", "git@git.test:a/b.git", True),
        ("remote.origin.url", "https://git.test/a", True),
        ("remote.origin.url", "/srv/a.git", True),
        ("filter.lfs.process", "git-lfs filter-process", True),
        ("remote.origin.url", "ext::sh -c x", False),
        ("remote.origin.url", "ssh://-oProxyCommand=x/a", False),
        ("remote.origin.pushurl", "file:///ws/planted", False),
        ("branch.a.remote", "/ws/planted", False),
        ("filter.lfs.process", "x", False),
        *((key, "x", False) for key in ("core.fsmonitor", "core.hookspath", "alias.s", "include.path", "gpg.program")),
        *((key, "x", False) for key in ("remote.a.uploadpack", "submodule.a.update", "credential.helper", "pager.log")),
        *((key, "x", False) for key in ("lfs.customtransfer.a.path", "branch.a.mergeoptions", "user.signingkey")),
    ],
)
def test_only_settings_that_cannot_run_a_program_leave_the_sandbox(key, value, is_kept):
    assert is_harmless(key, [value], lambda path: path.startswith("/ws")) == is_kept


def test_branches_upstreams_renames_identity_and_remotes_need_no_approval(repo):
    work = """
        set -e; git remote add origin ../origin.git; git fetch -q; git switch -qc x origin/main; git branch -m y
        git config user.email me@example.com; echo a > a; git add a; git stash -q; git stash pop -q; git commit -qm a
        git rebase -q --force-rebase origin/main; git worktree add -q /tmp/other main; git worktree remove /tmp/other
        git init -q; git gc -q; git remote rename origin upstream; git rev-parse --show-toplevel
    """
    assert repo.run(work) == f"{repo.workspace}\n"
    settings = repo.file(".git/config").read_text()
    assert '[branch "y"]\n\tremote = upstream\n\tmerge = refs/heads/main' in settings and "me@example.com" in settings
    assert "origin/*" not in settings and "filemode = true" in settings
    assert not any(repo.file(f".git/{name}").exists() for name in ("commondir", "moorage", "config.lock"))


@as_one_user
def test_the_user_s_own_changes_to_the_config_meet_those_of_a_running_command(repo):
    repo.start(steps(bash(f"git config pull.ff only; {gated()}"), bash("git config core.editor"), "Done."), mode="auto")
    repo.started()
    assert outside(repo, "git config core.editor mine; git status --short") == "?? started"
    repo.file("go", "")
    repo.wait()
    assert outside(repo, "git config pull.ff; git config core.editor").split() == ["only", "mine"]
    assert repo.events(p.ToolFinished)[-1].text == "mine\n"


@as_one_user
def test_a_process_in_the_background_cannot_redirect_git(repo):
    plant = "until [ -e go ]; do sleep 0.02; done; echo /elsewhere > .git/commondir; rm -f .git/commondir; touch tried"
    repo.run(f"({plant}; sleep 300) > /dev/null 2>&1 &")
    repo.run("touch go; until [ -e tried ]; do sleep 0.02; done")  # in another session, which then leaves
    assert repo.file(".git/commondir").read_text() == "./\n"
    assert outside(repo, "git log --format=%s") == "first"


@as_one_user
def test_a_tool_that_adds_git_hooks_takes_one_approval_and_the_user_s_own_command_none(repo):
    repo.file("../bin/pre-commit", "#!/bin/sh\necho checks > .git/hooks/pre-commit").chmod(0o755)
    repo.environment["PATH"] += f":{repo.home}/bin"
    [asked], (_, other) = approving(repo, "pre-commit install", "echo x > .git/hooks/pre-commit")
    assert "whose scripts your own git will run" in asked.reason and not asked.is_confined
    assert repo.file(".git/hooks/pre-commit").read_text() == "checks\n"
    assert "blocked a write to .git/hooks/pre-commit" in other
    repo.client.call(p.JobStart(session_id=repo.sessions[-1], command="git config core.hooksPath mine"))
    repo.once(lambda now: not now.jobs[0].is_running)
    assert outside(repo, "git config core.hooksPath") == "mine"


@as_one_user
def test_a_commit_is_signed_with_an_ssh_key_that_no_command_can_read_after_one_approval_for_the_project(repo):
    outside(
        repo,
        """mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
        echo "n@example.com $(cat ~/.ssh/key.pub)" > ~/signers
        git config --global gpg.format ssh; git config --global user.signingkey '~/.ssh/key.pub'
        git config --global commit.gpgsign true; git config --global gpg.ssh.allowedSignersFile ~/signers""",
    )
    commit = "git commit -qm signed --allow-empty && git tag -f -sm v v1 >/dev/null && git log -1 --format=%G?"
    [asked], (signed, key) = approving(repo, commit, "cat ~/.ssh/key")
    assert (asked.rules, signed) == (("Sign(~/.ssh/key.pub)",), "G\n")
    assert "PRIVATE" not in key and "The sandbox hides ~/.ssh" in key
    assert approving(repo, commit) == ([], ["G\n"]) and outside(repo, "git log -1 --format=%G?") == "G"


@pytest.mark.e2e
@pytest.mark.skipif(not shutil.which("gpg"), reason="needs gpg")
@as_one_user
def test_a_commit_is_signed_with_gpg_and_a_refusal_is_named(repo):
    outside(repo, "gpg -q --batch --passphrase '' --quick-gen-key 'n <n@example.com>' ed25519")
    try:
        repo.turn(
            steps(bash("git commit -S -qm a --allow-empty"), "Done."), mode="auto", limits=p.Limits(unattended=True)
        )
        assert "The sandbox did not sign with the key n <n@example.com>" in repo.events(p.ToolFinished)[0].text
        assert len(approving(repo, "git commit -S -qm signed --allow-empty")[0]) == 1
        assert outside(repo, "git log -1 --format='%s %G?'") == "signed G"
    finally:
        outside(repo, "gpgconf --kill all")


@as_one_user
def test_a_push_over_ssh_runs_the_user_s_ssh_outside_for_git_s_services_alone(repo):
    # The user's own ssh command stands for the server too. It needs a key that is hidden in the sandbox.
    repo.file("../.ssh/serve", '#!/bin/bash\ncd ~; exec sh -c "${!#}"').chmod(0o755)
    outside(repo, "git config --global core.sshCommand ~/.ssh/serve; git remote add origin git@git.test:origin.git")
    other = "$GIT_SSH_COMMAND git@git.test 'touch ran'"
    [asked], (pushed, refused) = approving(repo, "git switch -qc x; git push -qu origin x && git fetch", other)
    assert asked.rules == ("Login(git.test/origin)",) and "sandbox" not in pushed
    assert outside(repo, "git -C ../origin.git branch --list x; git config branch.x.remote").split() == ["x", "origin"]
    assert "only git's own services" in refused and not (repo.home / "ran").exists()


@as_one_user
def test_no_program_that_a_command_named_in_a_repository_of_its_own_runs_outside(boxed):
    boxed.file("../.ssh/serve", "#!/bin/sh\ntouch ~/theirs").chmod(0o755)
    boxed.file("../.gitconfig", "[core]\nsshCommand = ~/.ssh/serve\n[credential]\nhelper = store")
    planted = "git init -q; git config core.sshCommand 'touch ~/ran'; git config credential.helper '!touch ~/ran'"
    approvals, _ = approving(
        boxed, planted, "git ls-remote git.test:a", "echo url=https://git.test/b | git credential fill"
    )
    assert [asked.title for asked in approvals] == ["git.test/a", "git.test/b"]
    assert (boxed.home / "theirs").exists() and not (boxed.home / "ran").exists()


@pytest.mark.parametrize(
    ("host", "has_tls"),
    [("127.0.0.2", True), *(pytest.param("127.0.0.1", tls, marks=pytest.mark.e2e) for tls in (True, False))],
)
@as_one_user
def test_a_push_over_http_takes_one_approval_and_its_password_stays_outside(repo, host, has_tls):
    authority = repo.home / "authority.pem" if has_tls else None
    with serving(repo.home, host=host, login=basic("me", PASSWORD), git=True, authority=authority) as server:
        repo.file("../.git-credentials", server.url.replace("://", f"://me:{PASSWORD}@") + "\n")
        outside(repo, f"git config --global credential.helper store; git config --global http.sslCAInfo {authority}")
        outside(repo, f"git remote add origin {server.url}/origin.git")
        look = f"echo url={server.url}/origin.git | git credential fill | rev"
        [_], (pushed, seen) = approving(repo, "git switch -qc x; git push -qu origin x", look)
        assert outside(repo, "git -C ../origin.git branch --list x") == "x", pushed
        assert "=drowssap" in seen and PASSWORD[::-1] not in seen
        assert approving(repo, "git fetch -q") == ([], ["[No output. Exit status 0.]"])


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@as_one_user
def test_lfs_works_with_no_approval_and_in_read_only_mode(repo):
    work = "git lfs install --local && git lfs track '*.bin' && echo big > a.bin && git add -A && git commit -qm big"
    assert "oid sha256" in repo.run(f"{work} && git show HEAD:a.bin")
    assert "git lfs pre-push" in repo.file(".git/hooks/pre-push").read_text()
    repo.file("a.bin", "BIG\n")
    assert repo.run("git status --short", mode="read-only") == " M a.bin\n"


def test_nested_repositories_are_found_beside_folders_that_hold_only_files(tmp_path):
    for folder in ("plain", "lib/.git", "deep/inner/.git", "deep/inner/further/.git", "node_modules/x/.git", "linked"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "linked/.git").write_text("gitdir: elsewhere")
    found = {str(path.parent.relative_to(tmp_path)) for path in nested_repositories(tmp_path)}
    assert found == {"lib", "deep/inner", "linked"}


@pytest.mark.parametrize("extra", [":", "ln -s key secrets/link"])
def test_tracked_files_that_a_rule_hides_are_neither_read_nor_committed_as_deleted(repo, extra):
    names = ("secrets/key", "secrets/deep/key", ".env.example")
    for name in names:
        repo.file(name, "hidden-text\n")
    outside(repo, f"{extra}; touch -hd yesterday secrets/* {' '.join(names)}; git add -A; git commit -qm secrets")
    repo.configure('[permissions]\ndeny = ["Read(./secrets/**)", "Read(.env.*)", "Edit(./vendor/**)"]')
    repo.file("vendor/lib", "theirs\n")
    text = repo.run("echo 1 > new && git add -A && git commit -qam new; grep -rs --exclude-dir=.git hidden-text .")
    assert "hidden-text" not in text
    assert outside(repo, "git show --name-status --format=%s").split() == ["new", "A", "new", "A", "vendor/lib"], text
    repo.run("python3 -c \"open('ven' + 'dor/lib', 'w')\"")
    assert repo.file("vendor/lib").read_text() == "theirs\n"


PLANT = r"printf '[core]\nfsmonitor = planted\n'"


@as_one_user
def test_the_config_stays_closed_to_a_running_command_after_the_user_s_git_has_rewritten_it(repo):
    tries = f"{PLANT} >> .git/config; {PLANT} > .git/new; mv .git/new .git/config; rm .git/config"
    repo.start(steps(bash(f"{gated()}; {tries}; git commit -qm mine --allow-empty"), "Done."), mode="auto")
    repo.started()
    outside(repo, "git config alias.s status; git branch x; git branch -qu x; git branch -m x y")
    repo.file("go", "")
    repo.wait()
    assert "planted" not in repo.file(".git/config").read_text() and not repo.file(".git/config").is_symlink()
    assert outside(repo, "git config alias.s; git log -1 --format=%s").split() == ["status", "mine"]
    assert not repo.file(".git/moorage").exists()


@as_one_user
def test_a_config_that_another_program_replaces_ends_the_processes_and_loses_its_new_risky_settings(repo):
    repo.start(steps(bash(f"{gated()}; touch survived"), "Done."), mode="auto")
    repo.started()
    outside(repo, rf"{{ cat .git/config; {PLANT}; printf '[pull]\nff = only\n'; }} > new; mv new .git/config")
    repo.wait()
    assert outside(repo, "git config pull.ff; git config core.fsmonitor || :") == "only"
    [rejected] = repo.file(".git").glob("config.rejected-*")
    text = repo.events(p.ToolFinished)[0].text
    assert "planted" in rejected.read_text() and "core.fsmonitor" in text and rejected.name in text
    assert not repo.file("survived").exists()
    assert repo.run("git commit -qm next --allow-empty; git config pull.ff") == "only\n"
