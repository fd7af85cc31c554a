from pathlib import Path

from moorage.config.project import main_checkout, project_folder
from moorage.features.memory.store import Note

ID_DIGITS = 8


def workspace_of(cwd: str) -> str:
    """All folders and worktrees of a repository share its notes. It looks at the disk."""
    return str(main_checkout(project_folder(Path(cwd))))


def line(note: Note) -> str:
    """The model's name for a note holds its revision, so that a change is always against what the model saw."""
    return f"- [{note.id}.{note.revision}] ({note.scope}) {' '.join(note.text.split())}"
