"""What a caller is offered when it chooses a project or a file."""

import subprocess

from moorage import protocol as p
from tests.frontends.gateway.site import as_caller
from tests.rig import refusal


def test_a_caller_is_offered_only_the_projects_in_which_it_may_work(own):
    for name in ("open/used", "open/group/found", "closed"):
        subprocess.run(["git", "init", "-q", own.file(name)], check=True)
    own.file("open/used/sub/a.txt", "")
    for name in ("closed", "open/used/sub"):
        own.session(cwd=str(own.file(name)))
    own.configure(f'[gateway]\nfolders = ["{own.file("open")}"]')

    def offered(access):
        with as_caller(own, access) as client:
            folders = (project.folder for project in client.call(p.ProjectList()).projects)
            return [folder.removeprefix(f"{own.workspace}/") for folder in folders if str(own.workspace) in folder]

    assert offered("auto") == ["open/used", "open", "open/group/found"]
    assert offered("full") == ["open/used", "closed", "open", "open/group/found"]


def test_files_are_listed_without_the_ignored_or_hidden_ones_and_only_where_the_caller_may_work(rig):
    for name in ("a b/é.txt", ".env", "out.log", "node_modules/x.js"):
        rig.file(name, "")
    listing = p.FileList(cwd=str(rig.workspace))
    assert sorted(rig.client.call(listing).paths) == ["a b/é.txt", "out.log"]
    subprocess.run(["git", "init", "-q", rig.workspace], check=True)
    rig.file(".gitignore", "*.log\n.env\nnode_modules\n")
    assert sorted(rig.client.call(listing).paths) == [".gitignore", "a b/é.txt"]
    with as_caller(rig, "auto") as client:
        assert refusal(lambda: client.call(listing)).code == "forbidden"
