"""Programs that run inside the sandbox, on a bare interpreter. They import nothing from Moorage."""

from pathlib import Path


def source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text()
