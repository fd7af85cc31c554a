"""Carries out a session's commit or pull request, step by step, from wherever the last host left it.

Each outside effect is a host command, which the keeper starts once and keeps running if the host dies. If the keeper
dies too, a step that runs git's hooks is never started again: unless the reflog has its commit, the outcome is unknown.
A pull request is first looked for on the forge, and is created again only if it is missing.
"""

import asyncio
import contextlib
import shlex
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import Version
from moorage.core.errors import MoorageError
from moorage.core.host_commands import FOR_USER, ErrandFinished, ErrandStarted
from moorage.core.text import clean, head_and_tail, one_line
from moorage.features.landing import api, hook_changes, remotes, scripts
from moorage.features.landing.drafting import draft_message
from moorage.features.landing.forges import FORGES, Forge, created_in
from moorage.features.landing.repository import Repository
from moorage.features.landing.selection import Selection, index_info
from moorage.features.landing.selector import select
from moorage.features.landing.state import landing_of
from moorage.runtime.checkpointing import Checkpointing, folders_of
from moorage.runtime.host_commands import HostCommands, has_started
from moorage.runtime.sandbox_requests import SandboxRequests
from moorage.runtime.session import Session
from moorage.runtime.session_changes import ChangeRecord, read_changes
from moorage.store.packing import digest
from moorage.tools.sandbox_processes import SandboxRequest
from moorage.tools.sandbox_setup import changeable_folders
from moorage.workspace.errors import ToolError, first_few

STEP_SECONDS = 3600
MAX_TRIES = 3  # of a step that runs no hook, if its command was lost with its keeper
MAX_SHOWN_OUTPUT = 6000
MAX_LISTED_COMMITS = 30
STOPPABLE_STEPS = ("commit", "copy", "push")
STEPS_WITHOUT_HOOKS = ("stage", "create")


async def open_repository(session: Session) -> Repository:
    if place := session.state.settings.placement:
        raise MoorageError("unsupported", f"This session's files are on {place.label}. Apply its patch here first.")
    return await asyncio.to_thread(Repository, session.state.cwd, await session.environment())


async def selection_of(session: Session, *, with_mine: bool = False) -> Selection:
    repository, secrets = await open_repository(session), await session.secrets(look_again=True)
    return await read_changes(
        session, lambda record: select(record.net(with_undone=True), repository, secrets, with_mine=with_mine)
    )


async def open_forge(session: Session, program: str) -> Forge:
    folder = session.services.root.sandbox_folder(session.state.id) / "forge"
    changeable, environment = changeable_folders(await session.guard()), await session.environment()
    forge = await asyncio.to_thread(FORGES[program], folder, environment, changeable)
    await asyncio.to_thread(forge.copy_remotes, await open_repository(session))
    return forge


def nothing_to_commit(plan: api.CommitPlan) -> MoorageError:
    left = [f"{each.path} ({each.reason})" for each in plan.left_out]
    why = f" Left out: {first_few(left)}." if left else ""
    why += "" if plan.is_complete else " But some changes were not recorded. Look for them with `git status`."
    return MoorageError("nothing_to_commit", f"The session has no changes that are not committed.{why}")


class LandingRunner:
    def __init__(self, session: Session, repository: Repository) -> None:
        self._session, self._repository = session, repository
        self._name = f"landing-{digest(self._job.command_id.encode())[:16]}"

    @property
    def _job(self) -> api.LandingJob:
        job = landing_of(self._session.state).job
        assert job is not None
        return job

    async def run(self) -> api.Committed | api.PullRequestOpened:
        if self._job.prepared is None:
            await self._prepare()
        prepared = self._job.prepared
        assert prepared is not None
        if (target := self._job.target) and target.is_new_branch and not self._job.is_pushed:
            self._require_wanted()
            if not (prepared.plan.files or await self._messages(target, "HEAD")):
                raise nothing_to_commit(prepared.plan)
            await asyncio.to_thread(remotes.switch_branch, self._repository, target.branch)
        if prepared.plan.files and self._job.committed is None:
            await self._commit(prepared)
        if self._job.opening and target:
            return await self._open(self._job.opening, target, prepared)
        if self._job.committed is None:
            raise nothing_to_commit(prepared.plan)
        return self._job.committed

    async def _note(self, **fields: object) -> None:
        await self._session.commit(lambda _: [api.LandingChanged(job=replace(self._job, **fields))])

    def _require_wanted(self) -> None:
        if self._job.is_stopped:
            raise MoorageError("cancelled", "It was stopped.")

    async def _select(self) -> tuple[Selection, api.CommitPlan]:
        selection = await selection_of(self._session, with_mine=self._job.with_mine)
        plan = await asyncio.to_thread(selection.plan)
        if plan.problem:
            raise MoorageError("conflict", plan.problem)
        if not (plan.files or self._job.opening):
            raise nothing_to_commit(plan)
        return selection, plan

    async def _prepare(self) -> None:
        session, opening = self._session, self._job.opening
        selection, plan = await self._select()
        message = self._job.message or ""
        target = opening and await self._target(opening, opening.title or message or session.state.title)
        has_waited = await self._require_sandbox_or_consent()
        if plan.files and not message:
            has_waited = True
            message = await self._draft(selection)
            target = opening and await self._target(opening, opening.title or message)
        if has_waited and plan.files:  # the user may have saved a file meanwhile
            selection, _ = await self._select()
        await self._note(prepared=await asyncio.to_thread(selection.prepare, message), target=target)

    async def _draft(self, selection: Selection) -> str:
        """A stop ends the wait for the model."""
        drafting = asyncio.create_task(draft_message(self._session, selection))
        stopping = asyncio.create_task(self._session.wait_while(lambda: not self._job.is_stopped))
        try:
            await asyncio.wait([drafting, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            drafting.cancel()
            stopping.cancel()
            await asyncio.gather(drafting, stopping, return_exceptions=True)
        self._require_wanted()
        return drafting.result()

    async def _target(self, opening: api.PullRequestOptions, title: str) -> api.PushTarget:
        session = self._session
        program = (await session.config(api.PULL_REQUESTS)).program
        place = (await session.environment(), changeable_folders(await session.guard()))
        new_branch = remotes.branch_name(title, session.state.id)
        return await asyncio.to_thread(remotes.choose_target, self._repository, opening, program, new_branch, *place)

    async def _require_sandbox_or_consent(self) -> bool:
        """Return whether the user had to be asked."""
        guard, session = await self._session.guard(), self._session
        if guard.backend is not None or guard.mode == "full":
            return False
        request = SandboxRequest("Unsandboxed", "the repository's hooks", FOR_USER, "git commit")
        if not await session.services.feature(SandboxRequests).decide(session.state.id, request):
            raise MoorageError("forbidden", f"Git's hooks were not allowed to run. {guard.no_sandbox}")
        return True

    async def _step(
        self, step: str, command: str, is_done: Callable[[], Awaitable[bool]] | None = None, **fields: object
    ) -> ErrandFinished | None:
        """Run a step's command to its end. Return None if its effect was there already."""
        session, commands = self._session, self._session.services.feature(HostCommands)
        is_sandboxed = "shown" not in fields and (await session.guard()).backend is not None
        ended = None
        for key in (
            f"{self._name}-{step}-{number}" for number in range(MAX_TRIES if step in STEPS_WITHOUT_HOOKS else 1)
        ):
            if not has_started(session.state, key):
                if is_done and await is_done():
                    return None
                if step != "stage":
                    self._require_wanted()
            started = ErrandStarted(
                errand_id=key,
                kind=FOR_USER,
                command=command,
                keeper_epoch=await session.services.keeper.epoch(),
                timeout_seconds=STEP_SECONDS,
                is_sandboxed=is_sandboxed,
            )
            if (ended := await commands.run(session, replace(started, **fields))).status != "unknown":
                break
        return ended

    def _failure(self, code: str, outcome: str, ended: ErrandFinished | None) -> MoorageError:
        if self._job.is_stopped:
            return MoorageError("cancelled", f"{outcome}, because it was stopped.")
        if ended and ended.status == "unknown" and ended.errand_id.split("-")[2] not in STEPS_WITHOUT_HOOKS:
            return MoorageError(
                "outcome_unknown",
                "The outcome is unknown: the keeper died while git or one of its hooks was running. Nothing was run "
                f"again. Check what the hooks did, and then run `{self._job.command}` again.",
            )
        if ended and ended.status == "timeout":
            return MoorageError("timeout", f"{outcome}, because it took over {STEP_SECONDS // 60} minutes.")
        output = head_and_tail(ended.output.strip(), MAX_SHOWN_OUTPUT) if ended else ""
        return MoorageError(code, f"{outcome}:\n{output}" if output else f"{outcome}.")

    async def _commit(self, prepared: api.PreparedCommit) -> None:
        repository, mark = self._repository, f"commit ({self._name})"

        async def find() -> str | None:
            return await asyncio.to_thread(repository.commit_marked, self._name)

        async def is_done() -> bool:
            return await find() is not None

        before = await self._files_before_hooks(prepared)
        script = scripts.commit(repository.top, prepared, mark)
        ended = await self._step("commit", script, is_done, input=prepared.message + "\n")
        if (commit := await find()) is None:
            status = ended.exit_status if ended else None
            if status == scripts.NOTHING_TO_COMMIT:
                return
            error = self._failure("commit_failed", "Nothing was committed", ended)
            if status == scripts.FAILED_WITH_HOOK and (changed := await self._adopt_changes(before, None)):
                advice = (
                    f"What changed in {first_few(changed)} while the hook ran now counts as the session's. "
                    f"Check that with `moorage diff`, and run `{self._job.command}` again."
                )
                raise MoorageError(error.code, f"{error.message}\n{advice}")
            raise error
        await self._adopt_changes(before, commit)
        files, entries = await asyncio.to_thread(hook_changes.settle, repository, self._job, commit)
        flagged = await asyncio.to_thread(repository.flagged, {entry.path for entry in entries if entry.mode})
        staged = await self._step("stage", scripts.stage(repository.top, *flagged), input=index_info(entries))
        subject = (await asyncio.to_thread(repository.messages, commit, limit=1))[0].partition("\n")[0]
        committed = api.Committed(
            commit=commit,
            subject=one_line(clean(subject), api.MAX_TITLE_CHARACTERS),
            branch=await asyncio.to_thread(repository.branch),
            files=files,
            left_out=prepared.plan.left_out,
            is_complete=prepared.plan.is_complete,
        )
        await self._note(committed=committed)
        if staged and staged.exit_status != 0:
            outcome = "The commit was made, but git's index lacks it. Mend that with `git reset -- FILES`"
            raise self._failure("commit_failed", outcome, staged)

    async def _files_before_hooks(self, prepared: api.PreparedCommit) -> dict[str, Version]:
        """A host that takes over from another gets none, since the user may have worked on them for long."""
        session = self._session
        if not has_started(session.state, f"{self._name}-commit-0"):
            with contextlib.suppress(ToolError, OSError):
                save = partial(hook_changes.save_versions, repository=self._repository, names=prepared.plan.files)
                return await session.services.feature(Checkpointing).run(folders_of(session.state), save)
        return {}

    async def _adopt_changes(self, before: dict[str, Version], commit: str | None) -> list[str]:
        """Count a formatter's changes as the session's, or a hook that fails when it makes some would never pass."""
        session, guard = self._session, await self._session.guard()

        def adopt(tracker: Tracker) -> list[str]:
            changes = hook_changes.changes_since(tracker, self._repository, before, commit)
            ChangeRecord(tracker, session.state, guard).amend(self._name, list(changes.values()))
            return list(changes)

        with contextlib.suppress(ToolError, OSError):  # they then count as the user's
            return await session.services.feature(Checkpointing).run(folders_of(session.state), adopt)
        return []

    async def _open(
        self, opening: api.PullRequestOptions, target: api.PushTarget, prepared: api.PreparedCommit
    ) -> api.PullRequestOpened:
        repository = self._repository
        if (head := await asyncio.to_thread(repository.head)) is None:
            raise nothing_to_commit(prepared.plan)
        commit = head if opening.with_carried else await self._without_carried(head)
        messages = await self._messages(target, commit)
        if not self._job.is_pushed:
            if not messages:
                raise nothing_to_commit(prepared.plan)
            await self._push(target, commit, tracks=commit == head)
        forge = await open_forge(self._session, target.program)
        title, body = _description(opening, messages)
        words = await asyncio.to_thread(forge.creation, opening, target, title, body)
        pull_request = await self._create(forge, target, words)
        return api.PullRequestOpened(
            pull_request=replace(pull_request, title=pull_request.title or title, branch=target.branch),
            commit=self._job.committed,
            is_new=self._job.is_creating,
            left_out=prepared.plan.left_out,
        )

    async def _messages(self, target: api.PushTarget, commit: str) -> list[str]:
        """Return the messages of the commits that no other branch of a remote has."""
        revisions = (commit, "--not", f"--exclude={target.remote}/{target.branch}", "--remotes")
        return await asyncio.to_thread(self._repository.messages, *revisions, limit=MAX_LISTED_COMMITS)

    async def _without_carried(self, head: str) -> str:
        """Return the commit to push, which lacks the user's own work that a worktree began with."""
        repository = self._repository
        if (carried := await asyncio.to_thread(remotes.carrying_commit, repository, head)) is None:
            return head
        copy = f"{carried}^" if carried == head else f"{scripts.COPIES}/{head}"
        if await asyncio.to_thread(repository.git.commit_named, copy) is None:
            ended = await self._step("copy", scripts.leave_out(repository.top, carried, head))
            if ended and ended.exit_status != 0:
                outcome = (
                    "Nothing was pushed. The worktree began with uncommitted changes of yours, and the commits could "
                    "not be made without those. To publish them too, add --with-carried"
                )
                raise self._failure("conflict", outcome, ended)
        return await asyncio.to_thread(repository.git.text, "rev-parse", copy)

    async def _push(self, target: api.PushTarget, commit: str, *, tracks: bool) -> None:
        repository, session = self._repository, self._session
        tracks = tracks and await asyncio.to_thread(repository.branch) == target.branch
        ended = await self._step("push", scripts.push(repository.top, target, commit, tracks=tracks))
        if ended is None or ended.exit_status != 0:
            raise self._failure("push_failed", f"{target.branch} was not pushed", ended)
        if target.folder:
            self._require_wanted()
            lock = session.services.root.sandbox_folder(session.state.id) / "push.lock"
            await asyncio.to_thread(remotes.push_to_folder, repository, target, commit, lock)
        await self._note(is_pushed=True)

    async def _create(self, forge: Forge, target: api.PushTarget, words: list[str]) -> api.PullRequest:
        found: list[api.PullRequest] = []

        async def is_done() -> bool:
            try:
                found.extend(filter(None, [await asyncio.to_thread(forge.find, target)]))
            except MoorageError:
                if self._job.is_creating:  # an earlier try may have made it. On a first try, creating tells the cause
                    raise
            if not (found or self._job.is_creating):
                await self._note(is_creating=True)
            return bool(found)

        command = f"cd {shlex.quote(str(forge.folder))} && exec {shlex.join([forge.program, *words])}"
        ended = await self._step("create", command, is_done, shown={}, variables=forge.variables)
        if ended and ended.exit_status == 0:
            found.extend(filter(None, [created_in(ended.output)]))
        if not found:
            with contextlib.suppress(MoorageError):  # the forge may have made it, and its answer been lost
                await is_done()
        if not found:
            raise self._failure("forge_failed", f"{target.branch} was pushed, but no pull request was opened", ended)
        return found[0]


def _description(opening: api.PullRequestOptions, messages: list[str]) -> tuple[str, str]:
    """Return the title and the body. `messages` are those of the commits, the newest first."""
    parts = [clean(message).partition("\n") for message in reversed(messages)] or [("Changes", "", "")]
    body = parts[0][2].strip() if len(parts) == 1 else "\n".join(f"- {subject}" for subject, _, _ in parts)
    title = one_line(opening.title or parts[-1][0], api.MAX_TITLE_CHARACTERS)
    return title, (body if opening.body is None else opening.body)[: api.MAX_MESSAGE_CHARACTERS]
