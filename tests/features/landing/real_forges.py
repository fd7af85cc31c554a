"""Drives the real `gh` or `glab` against a stand-in server, and prints what came of it.

It is run in a network namespace of its own, with the program's name, the folder that holds it, and a scratch folder.
"""

import io
import json
import re
import socketserver
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import msgspec

from moorage.features.landing import remotes
from moorage.features.landing.api import PullRequestOptions
from moorage.features.landing.forges import FORGES, created_in
from moorage.features.landing.repository import Repository

CREATED = []
HUB, LAB = "https://github.test/team/app", "https://gitlab.test/team/app"
PAGE = {"pageInfo": {"hasNextPage": False}}
JOB = {"id": 9, "run_id": 8, "name": "test", "status": "completed", "conclusion": "failure"}


def github_pull():
    run = {"__typename": "CheckRun", "name": "test", "status": "COMPLETED", "conclusion": "FAILURE"}
    run |= {"detailsUrl": f"{HUB}/actions/runs/8/job/9", "checkSuite": {"workflowRun": {"workflow": {"name": "CI"}}}}
    status = {"__typename": "StatusContext", "context": "deploy", "state": "PENDING"}
    rollup = {"nodes": [{"commit": {"statusCheckRollup": {"contexts": {"nodes": [run, status], **PAGE}}}}]}
    comment = {"id": "C1", "body": "Hello", "author": {"login": "eve"}, "authorAssociation": "NONE"}
    review = {
        "id": "R1",
        "body": "No",
        "author": {"login": "grace"},
        "authorAssociation": "MEMBER",
        "state": "COMMENTED",
    }
    return {
        "id": "P7",
        "number": 7,
        "url": f"{HUB}/pull/7",
        "title": "One",
        "state": "OPEN",
        "isDraft": True,
        "headRefName": "topic",
        "baseRefName": "main",
        "headRefOid": "abc",
        "reviewDecision": "CHANGES_REQUESTED",
        "isCrossRepository": "ada" in str(CREATED),
        "headRepositoryOwner": {"login": "ada"},
        "statusCheckRollup": rollup,
        "comments": {"nodes": [comment], **PAGE},
        "reviews": {"nodes": [review], **PAGE},
    }


def github(method, path, body):
    if path.endswith("/graphql"):
        name = re.search(r"(?:query|mutation) (\w+)", body["query"])[1]
        repository = {"id": "R", "name": "app", "owner": {"login": "team"}, "defaultBranchRef": {"name": "main"}}
        repository |= {"viewerPermission": "WRITE", "pullRequest": github_pull()}
        repository |= {"pullRequests": {"nodes": [github_pull()] * len(CREATED), **PAGE}}
        if name == "PullRequestCreate":
            CREATED.append(body["variables"]["input"])
            return {"data": {"createPullRequest": {"pullRequest": {"id": "P7", "url": f"{HUB}/pull/7"}}}}
        is_introspection = "__type(" in body["query"]
        return {"data": {} if is_introspection else {"repository": repository, "repo_000": repository}}
    if path.endswith("/logs"):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as logs:
            logs.writestr("test/1_Run.txt", "AssertionError")
        return archive.getvalue()
    inline = {"id": 3, "body": "Typo", "path": "a.txt", "line": 2, "user": {"login": "grace"}}
    return {
        "pulls/7/comments": [inline | {"author_association": "OWNER"}],
        "actions/jobs/9": JOB | {"steps": [{"name": "Run", "number": 1, "conclusion": "failure"}]},
        "actions/runs/8": {"id": 8, "workflow_id": 5, "status": "completed", "conclusion": "failure"},
        "actions/workflows/5": {"id": 5, "name": "CI"},
    }.get(path.partition("repos/team/app/")[2])


def gitlab(method, path, body):
    merge_request = {"id": 70, "iid": 7, "web_url": f"{LAB}/-/merge_requests/7", "title": "One", "state": "opened"}
    merge_request |= {"source_branch": "topic", "target_branch": "main", "draft": True, "project_id": 1}
    merge_request |= {"source_project_id": 2 if CREATED and CREATED[0]["from"] == "ada/app" else 1}
    merge_request |= {"target_project_id": 1, "detailed_merge_status": "requested_changes"}
    merge_request |= {"head_pipeline": {"id": 8, "project_id": 1}, "author": {"username": "ada"}}
    project, rest = re.fullmatch(r"/api/v4/(?:projects/(\d+|\w+/app)/?)?(.*)", path).groups()
    project = {"1": "team/app", "2": "ada/app"}.get(project, project)
    if method == "POST" and rest == "merge_requests":
        CREATED.append(body | {"from": project})
        return merge_request
    hello = {"id": 1, "body": "Hello", "author": {"id": 5, "username": "eve"}}
    typo = {"id": 3, "body": "Typo", "author": {"id": 6, "username": "grace"}}
    about = {"id": 1 + (project == "ada/app"), "path_with_namespace": project, "default_branch": "main"}
    about |= {"http_url_to_repo": f"https://gitlab.test/{project}.git", "web_url": f"https://gitlab.test/{project}"}
    return {
        "": about | {"merge_requests_enabled": True, "merge_requests_access_level": "enabled"},
        "merge_requests": [merge_request] * len(CREATED),
        "merge_requests/7": merge_request,
        "merge_requests/7/approval_state": {},
        "merge_requests/7/notes": [typo | {"position": {"new_path": "a.txt", "new_line": 2}}, hello],
        "members/all": [{"id": 6, "access_level": 30}],
        "pipelines/8/jobs": [JOB | {"status": "failed"}, {"id": 10, "name": "deploy", "status": "running"}],
        "jobs/9/trace": b"AssertionError",
    }.get(rest)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = unquote(self.path.partition("?")[0])
        answer = (gitlab if path.startswith("/api/v4") else github)(self.command, path, body)
        print(self.command, self.path, answer is not None, file=sys.stderr)
        self.send_response(404 if answer is None else 200)
        self.send_header("Content-Type", "text/plain" if isinstance(answer, bytes) else "application/json")
        self.end_headers()
        self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def main(name, programs, scratch, pushes_to):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    servers = [socketserver.UnixStreamServer("hub", Handler), ThreadingHTTPServer(("127.0.0.1", 0), Handler)]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    lab = f"{{token: t, api_protocol: http, api_host: '127.0.0.1:{servers[1].server_port}'}}"
    settings = {
        "gh/config.yml": f"version: '1'\nhttp_unix_socket: {scratch}/hub",
        "gh/hosts.yml": "github.test: {oauth_token: t, user: ada}",
        "glab-cli/config.yml": f"telemetry: false\nhosts:\n  gitlab.test: {lab}",
    }
    for file, text in settings.items():
        (path := Path(scratch, ".config", file)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o600)
    address = HUB if name == "gh" else LAB
    setup = f"git init -qb topic app; cd app; git remote add origin {address.replace('team', pushes_to)}.git"
    subprocess.run(setup + f"; git remote add upstream {address}.git" * (pushes_to != "team"), shell=True, check=True)

    environment = {"HOME": scratch, "PATH": f"{programs}:/usr/bin:/bin"}
    repository, options = Repository(f"{scratch}/app", environment), PullRequestOptions(is_draft=True)
    target = remotes.choose_target(repository, options, "auto", "unused", environment, [])
    forge = FORGES[target.program](Path(scratch, "forge"), environment, [])
    forge.copy_remotes(repository)
    before = forge.find(target)
    words = [forge.program, *forge.creation(options, target, "--One", "Why.\n/merge")]
    done = subprocess.run(words, cwd=forge.folder, env=environment | forge.variables, stdout=subprocess.PIPE, text=True)
    report = forge.report(created_in(done.stdout).number)
    result = {"before": before, "sent": CREATED, "after": forge.find(target), "report": report.pull_request}
    result |= {"comments": forge.comments(report.pull_request), "log": forge.log(report.checks[0].job)}
    print(msgspec.json.encode(result).decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
