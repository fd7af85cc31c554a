"""Asks GitHub through `gh`, and GitLab through `glab`. Every method blocks.

Those programs hold the user's logins, so they run outside the sandbox. They start in an empty repository of ours that
has only the names and addresses of the real one's remotes, and so read no setting that the agent could have written.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.text import clean, one_line, parse_json
from moorage.features.landing.api import (
    Check,
    CheckState,
    PullRequest,
    PullRequestOptions,
    PullRequestState,
    PushTarget,
)
from moorage.features.landing.repository import Repository
from moorage.workspace.git import Git, make_git_folder
from moorage.workspace.programs import trusted_program, without_folders

ASK_SECONDS = 120
MAX_OUTPUT_BYTES = 16 << 20
MAX_CHECKS = 100
MAX_LOG_BYTES = 4000
NAME_WIDTH = 120

QUIET = {
    **dict.fromkeys(("GH_PROMPT_DISABLED", "GH_NO_UPDATE_NOTIFIER", "NO_COLOR", "GLAB_NO_PROMPT"), "1"),
    "GLAB_CHECK_UPDATE": "false",
    "GIT_ALLOW_PROTOCOL": "",
}

_URL = re.compile(r"https?://[!-~]{1,1000}")
_PULL_REQUEST_URL = re.compile(r"https?://[!-~]{1,500}/(?:pull|merge_requests)/(\d{1,12})\b")


class ForgeCheck(NamedTuple):
    """`id` differs for each run of the check. `job` is what its log is asked for by, if it has one."""

    id: str
    check: Check
    job: str = ""


class ForgeComment(NamedTuple):
    id: str
    author: str
    text: str
    place: str = ""
    is_from_member: bool = True


class ForgeReport(NamedTuple):
    pull_request: PullRequest
    checks: Sequence[ForgeCheck]


class Forge:
    name: ClassVar[str]

    def __init__(self, folder: Path, environment: Mapping[str, str], changeable: Sequence[Path]) -> None:
        if (program := trusted_program(self.name, environment, changeable)) is None:
            raise MoorageError("no_forge", f"A pull request needs {self.name}. Install it, and log in with it.")
        self.program, self.folder = program, folder
        self._environment = without_folders(environment, changeable) | self.variables

    @property
    def variables(self) -> dict[str, str]:
        return QUIET | {"GIT_DIR": str(self.folder / ".git"), "GIT_WORK_TREE": str(self.folder)}

    def copy_remotes(self, repository: Repository) -> None:
        make_git_folder(self.folder / ".git")
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            git, config = Git(repository.git.program, self.folder), Path(scratch, "config")
            git.run("config", "--file", config, "core.repositoryformatversion", "0")
            for name, address in repository.remotes().items():
                git.run("config", "--file", config, "--", f"remote.{name}.url", address)
                for key in (f"remote.{name}.gh-resolved", f"remote.{name}.glab-resolved"):
                    if repository.git.answer("config", key) == "base":
                        git.run("config", "--file", config, "--", key, "base")
            config.replace(self.folder / ".git/config")

    def creation(self, request: PullRequestOptions, target: PushTarget, title: str, body: str) -> list[str]:
        """Return the arguments that open the pull request, and print its address."""
        raise NotImplementedError

    def find(self, target: PushTarget) -> PullRequest | None:
        """Return the branch's open pull request."""
        raise NotImplementedError

    def report(self, number: int) -> ForgeReport:
        raise NotImplementedError

    def comments(self, pull_request: PullRequest) -> list[ForgeComment]:
        raise NotImplementedError

    def log(self, job: str) -> str:
        """Return the end of a failed job's log."""
        raise NotImplementedError

    def _ask(self, *words: str, last_bytes: int = MAX_OUTPUT_BYTES) -> str:
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                status = subprocess.run(
                    [self.program, *words],
                    cwd=self.folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    timeout=ASK_SECONDS,
                ).returncode
            except (subprocess.TimeoutExpired, OSError) as error:
                why = error.strerror if isinstance(error, OSError) else f"no answer came in {ASK_SECONDS} s"
                raise MoorageError("forge_failed", f"{self.name} failed: {why}.") from None
            printed = errors if status else output
            printed.seek(max(0, printed.seek(0, os.SEEK_END) - (MAX_LOG_BYTES if status else last_bytes)))
            text = printed.read(last_bytes).decode(errors="replace")
        if status:
            raise MoorageError("forge_failed", f"{self.name} says: {one_line(text, 500) or f'status {status}'}")
        return text

    def _json(self, *words: str) -> "_Json":
        printed = self._ask(*words)
        start = re.search(r"(?m)^[\[{]", printed)  # glab prints its warnings first
        try:
            return _Json(parse_json(printed[start.start() if start else 0 :]))
        except ValueError:
            raise MoorageError("forge_failed", f"{self.name} {words[0]} did not print JSON.") from None


class _Json:
    """A part of a forge's answer. Whatever is missing or has the wrong type reads as empty."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, key: str) -> "_Json":
        return _Json(self.value.get(key) if isinstance(self.value, dict) else None)

    @property
    def rows(self) -> list["_Json"]:
        return list(map(_Json, self.value)) if isinstance(self.value, list) else []

    @property
    def text(self) -> str:
        return str(self.value) if isinstance(self.value, str | int) else ""

    @property
    def line(self) -> str:
        return "".join(filter(str.isprintable, one_line(clean(self.text), NAME_WIDTH)))

    @property
    def number(self) -> int:
        return self.value if isinstance(self.value, int) and 0 <= self.value < 2**53 else 0

    @property
    def url(self) -> str:
        return self.text if _URL.fullmatch(self.text) else ""


class GitHub(Forge):
    name = "gh"

    _FIELDS = "number,url,title,state,isDraft,headRefName,baseRefName,reviewDecision"
    _STATES: ClassVar[dict[str, PullRequestState]] = {"MERGED": "merged", "CLOSED": "closed"}
    _RESULTS: ClassVar[dict[str, CheckState]] = {
        "SUCCESS": "passed",
        **dict.fromkeys(("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE"), "failed"),
        **dict.fromkeys(("SKIPPED", "NEUTRAL", "CANCELLED", "STALE"), "skipped"),
    }
    _OUTSIDERS = ("NONE", "MANNEQUIN", "FIRST_TIMER", "FIRST_TIME_CONTRIBUTOR", "CONTRIBUTOR")

    def creation(self, request: PullRequestOptions, target: PushTarget, title: str, body: str) -> list[str]:
        head = f"{target.owner}:{target.branch}" if target.is_fork and target.owner else target.branch
        base = ["--base", request.base] if request.base else []
        return [
            "pr",
            "create",
            "--head",
            head,
            "--title",
            title,
            "--body",
            body,
            *base,
            *["--draft"] * request.is_draft,
        ]

    def find(self, target: PushTarget) -> PullRequest | None:
        fields = f"{self._FIELDS},isCrossRepository,headRepositoryOwner"
        for row in self._json("pr", "list", "--head", target.branch, "--state", "open", "--json", fields).rows:
            is_owners = row["headRepositoryOwner"]["login"].text.lower() == target.owner.lower()
            if is_owners or not (row["isCrossRepository"].value or target.is_fork):  # anyone's fork may use the name
                return self._pull_request(row)
        return None

    def report(self, number: int) -> ForgeReport:
        found = self._json("pr", "view", str(number), "--json", f"{self._FIELDS},headRefOid,statusCheckRollup")
        rows = sorted(found["statusCheckRollup"].rows, key=lambda row: row["startedAt"].text)
        latest = {(row["workflowName"].text, row["name"].text, row["context"].text): row for row in rows}
        checks = [self._check(row, found["headRefOid"].line) for _, row in sorted(latest.items())]
        return _report(self._pull_request(found), checks)

    def comments(self, pull_request: PullRequest) -> list[ForgeComment]:
        found = self._json("pr", "view", str(pull_request.number), "--json", "comments,reviews")
        reviews = [row for row in found["reviews"].rows if row["state"].text not in ("PENDING", "APPROVED")]
        comments = [
            ForgeComment(row["id"].line, row["author"]["login"].line, row["body"].text, "", self._is_member(row))
            for row in (*found["comments"].rows, *reviews)
            if not row["isMinimized"].value
        ]
        host, owner, name = pull_request.url.split("/")[2:5]
        path = f"repos/{owner}/{name}/pulls/{pull_request.number}/comments?per_page=100&sort=created&direction=desc"
        for row in reversed(self._json("api", "--hostname", host, path).rows):
            place = _place(row["path"], row["line"] if row["line"].value else row["original_line"])
            comments.append(
                ForgeComment(row["id"].line, row["user"]["login"].line, row["body"].text, place, self._is_member(row))
            )
        return comments

    def log(self, job: str) -> str:
        return self._ask("run", "view", "--job", job, "--log-failed", last_bytes=MAX_LOG_BYTES)

    def _is_member(self, row: _Json) -> bool:
        return (row["authorAssociation"].text or row["author_association"].text) not in self._OUTSIDERS

    def _pull_request(self, row: _Json) -> PullRequest:
        decision = row["reviewDecision"].text.lower()
        return PullRequest(
            url=row["url"].url,
            number=row["number"].number,
            title=row["title"].line,
            branch=row["headRefName"].line,
            base=row["baseRefName"].line,
            state=self._STATES.get(row["state"].text, "open"),
            is_draft=bool(row["isDraft"].value),
            review=decision if decision in ("approved", "changes_requested") else "",
        )

    def _check(self, row: _Json, commit: str) -> ForgeCheck:
        """A row is either a check run or, with a `context`, a commit status."""
        name = " / ".join(filter(None, [row["workflowName"].line, row["name"].line or row["context"].line]))
        state = self._RESULTS.get(row["conclusion"].text or row["state"].text, "pending")
        url = row["detailsUrl"].url or row["targetUrl"].url
        job = re.search(r"/actions/runs/\d+/job/(\d+)", url)
        return ForgeCheck(f"{commit} {name} {url}", Check(name=name, state=state, url=url), job[1] if job else "")


class GitLab(Forge):
    name = "glab"

    _DEVELOPER = 30  # the lowest access level that may push
    _STATES: ClassVar[dict[str, PullRequestState]] = {"merged": "merged", "closed": "closed"}
    _RESULTS: ClassVar[dict[str, CheckState]] = {
        "success": "passed",
        "failed": "failed",
        **dict.fromkeys(("skipped", "canceled", "manual"), "skipped"),
    }

    def creation(self, request: PullRequestOptions, target: PushTarget, title: str, body: str) -> list[str]:
        # GitLab runs a line that starts with a slash as a quick action, such as /merge. A lone dash opens an editor.
        description = re.sub(r"(?m)^(?=/|-\Z)", r"\\", body) or title
        words = ["mr", "create", "--yes", "--source-branch", target.branch, "--title", title]
        words += ["--description", description, *["--draft"] * request.is_draft]
        words += ["--head", target.project] if target.is_fork and target.project else []
        # Left to itself, glab asks git for the default branch, and takes it to be master if git cannot tell.
        base = request.base or self._json("repo", "view", "--output", "json")["default_branch"].text
        return [*words, *(["--target-branch", base] if base else [])]

    def find(self, target: PushTarget) -> PullRequest | None:
        for row in self._json("mr", "list", "--source-branch", target.branch, "--output", "json").rows:
            source = row["source_project_id"].number
            if not target.is_fork and source == row["target_project_id"].number:
                return self._pull_request(row)
            if self._json("api", f"projects/{source}")["path_with_namespace"].text.lower() == target.project.lower():
                return self._pull_request(row)
        return None

    def report(self, number: int) -> ForgeReport:
        found = self._json("mr", "view", str(number), "--output", "json")
        pipeline, checks = found["head_pipeline"], []
        if pipeline["id"].number:
            project = f"projects/{pipeline['project_id'].number}"
            for row in self._json("api", f"{project}/pipelines/{pipeline['id'].number}/jobs?per_page=100").rows:
                state = self._RESULTS.get(row["status"].text, "pending")
                state = "skipped" if state == "failed" and row["allow_failure"].value else state
                check = Check(name=row["name"].line, state=state, url=row["web_url"].url)
                checks.append(ForgeCheck(f"job {row['id'].number}", check, f"{project}/jobs/{row['id'].number}"))
        return _report(self._pull_request(found), sorted(checks, key=lambda each: each.check.name))

    def comments(self, pull_request: PullRequest) -> list[ForgeComment]:
        project = self._json("mr", "view", str(pull_request.number), "--output", "json")["project_id"].number
        notes = self._json("api", f"projects/{project}/merge_requests/{pull_request.number}/notes?per_page=100").rows
        if not (notes := [row for row in reversed(notes) if not (row["system"].value or row["resolved"].value)]):
            return []
        authors = "&".join(sorted({f"user_ids[]={row['author']['id'].number}" for row in notes}))
        members = self._json("api", f"projects/{project}/members/all?per_page=100&{authors}").rows
        trusted = {row["id"].number for row in members if row["access_level"].number >= self._DEVELOPER}
        return [
            ForgeComment(
                id=row["id"].line,
                author=row["author"]["username"].line,
                text=row["body"].text,
                place=_place(row["position"]["new_path"], row["position"]["new_line"]),
                is_from_member=row["author"]["id"].number in trusted,
            )
            for row in notes
        ]

    def log(self, job: str) -> str:
        return self._ask("api", f"{job}/trace", last_bytes=MAX_LOG_BYTES)

    def _pull_request(self, row: _Json) -> PullRequest:
        return PullRequest(
            url=row["web_url"].url,
            number=row["iid"].number,
            title=row["title"].line,
            branch=row["source_branch"].line,
            base=row["target_branch"].line,
            state=self._STATES.get(row["state"].text, "open"),
            is_draft=bool(row["draft"].value),
            review="changes_requested" if row["detailed_merge_status"].text == "requested_changes" else "",
        )


FORGES: dict[str, type[Forge]] = {forge.name: forge for forge in (GitHub, GitLab)}


def created_in(output: str) -> PullRequest | None:
    """Return the pull request whose address a program printed last."""
    found = list(_PULL_REQUEST_URL.finditer(output))
    return PullRequest(url=found[-1][0], number=int(found[-1][1])) if found else None


def _report(pull_request: PullRequest, checks: Sequence[ForgeCheck]) -> ForgeReport:
    if not _PULL_REQUEST_URL.fullmatch(pull_request.url):
        raise MoorageError("forge_failed", "The forge's answer has no pull request in it.")
    kept = sorted(checks, key=lambda each: each.check.state != "failed")[:MAX_CHECKS]
    return ForgeReport(replace(pull_request, checks=tuple(each.check for each in kept)), kept)


def _place(path: _Json, line: _Json) -> str:
    return ":".join(filter(None, [path.line, line.line]))
