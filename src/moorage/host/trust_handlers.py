"""The operations on a project's trust."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from moorage import protocol as op
from moorage.config.loader import decode_text, parse_config
from moorage.config.project import ProjectFile, project_file, project_folder
from moorage.core.errors import MoorageError
from moorage.host.core import HostCore
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.settings import real_folder
from moorage.store.packing import digest
from moorage.store.projects import ProjectRecord


@handles(op.ProjectQuery)
async def query_project(core: HostCore, request: op.ProjectQuery) -> op.ProjectInfo:
    return (await asyncio.to_thread(_read_project, core, request.cwd))[0]


def _read_project(core: HostCore, given: str) -> tuple[op.ProjectInfo, ProjectFile | None, list[ProjectFile]]:
    """Returns the project, its `.moorage/config.toml` and its other files. `content` joins them, under their paths."""
    cwd = Path(real_folder(given))
    project = core.services.projects.get(folder := str(project_folder(cwd)))
    info = op.ProjectInfo(folder=folder, allow=project.allow)
    own = project_file(cwd, core.services.root.config)
    others = [file for feature in core.services.features for file in feature.project_files(cwd)]
    if files := [own, *others] if own else others:
        texts = [decode_text(file.content).strip() for file in files]
        rest = (f"{file.path}:\n\n{text}" for file, text in zip(files[1:], texts[1:], strict=True))
        info = replace(
            info,
            path=str(files[0].path),
            content="\n\n".join([texts[0], *rest]),
            digest=digest(" ".join(file.digest for file in files).encode()),
            is_trusted=(not own or own.digest == project.trusted) and all(f.digest in project.others for f in others),
        )
    return info, own, others


@handles(op.ProjectTrust)
async def trust_project(core: HostCore, request: op.ProjectTrust, idempotency: IdempotencyKey) -> op.Done:
    info, own, others = await asyncio.to_thread(_read_project, core, request.cwd)
    if request.digest not in (None, info.digest):
        raise MoorageError("stale_revision", f"The settings of {info.folder} have changed. Read them again.")

    def change(project: ProjectRecord) -> ProjectRecord:
        if request.digest is None:
            return ProjectRecord()
        project = ProjectRecord(
            allow=project.allow,
            trusted=own.digest if own else None,
            others=tuple(file.digest for file in others),
            deny=parse_config(own.content, own.path).permissions.deny if own else (),
        )
        for feature in core.services.features:
            project = feature.on_trust(project, Path(info.folder), [own, *others] if own else others)
        return project

    await asyncio.to_thread(core.services.projects.change, info.folder, change)
    await core.services.log.keep_receipt(idempotency.receipt(op.Done()))
    return op.Done()
