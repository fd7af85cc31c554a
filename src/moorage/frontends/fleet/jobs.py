"""Reads the jobs in a jobs file. The whole file is validated before anything starts."""

import hashlib
import os
import re
import shlex
from argparse import ArgumentTypeError
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from moorage.core.errors import MoorageError
from moorage.core.text import count, normalize_key, suggestion
from moorage.core.values import MODES, Mode, Value
from moorage.frontends.common.values import choice_name, dollars, seconds, whole_number
from moorage.frontends.fleet.rows import REQUIRED, read_rows

MAX_JOBS = 1_000_000
MAX_FIELD_CHARACTERS = 1_000_000
MAX_ID_BYTES = 200
MAX_FAULTS_SHOWN = 20

_SYNONYMS = {"repository": "repo", "maxcost": "budget"}


class JobSpec(Value, frozen=True, kw_only=True, omit_defaults=True):
    """`budget` is in US dollars, and `timeout` in seconds."""

    id: str
    repo: str
    prompt: str
    revision: str = "HEAD"
    check: str | None = None
    model: str | None = None
    engine: str | None = None
    mode: Mode | None = None
    budget: float | None = None
    max_steps: int | None = None
    timeout: float | None = None

    @property
    def digest(self) -> str:
        """A hash that shows whether a result is for this job, or for an earlier version of it."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]


def read_jobs(path: Path, warn: Callable[[str], None]) -> list[JobSpec]:
    jobs: list[JobSpec] = []
    faults: list[str] = []
    lines: dict[str, int] = {}
    reader = _JobReader(path.absolute().parent)
    for line, fields in read_rows(path, _FIELD_PARSERS, warn):
        try:
            if isinstance(fields, str):
                raise ValueError(fields)
            jobs.append(job := reader.job(fields))
            # Some file systems ignore case, and there the two would share their files.
            if (first := lines.setdefault(job.id.casefold(), line)) != line:
                raise ValueError(f"the id {job.id!r} is taken by line {first}")
        except ValueError as fault:
            faults.append(f"{path}, line {line}: {fault}.")
        if len(jobs) > MAX_JOBS:
            raise MoorageError("usage", f"{path} has more than {MAX_JOBS:,} jobs. Split it.")
    if faults:
        rest = [f"… and {len(faults) - MAX_FAULTS_SHOWN:,} more."] if len(faults) > MAX_FAULTS_SHOWN else []
        head = f"Nothing was started, because of {count(len(faults), 'fault')} in the jobs file."
        raise MoorageError("usage", "\n".join([head, *faults[:MAX_FAULTS_SHOWN], *rest]))
    if not jobs:
        raise MoorageError("usage", f"{path} has no jobs. Each needs an id, a repo and a prompt.")
    if reader.ignored:
        warn(f"These fields of {path} are ignored: {', '.join(sorted(reader.ignored)[:MAX_FAULTS_SHOWN])}.")
    return jobs


class _JobReader:
    """Turns rows into jobs. A million jobs share a few repositories, so each of those is resolved once."""

    def __init__(self, folder: Path) -> None:
        self.ignored: set[str] = set()
        self._folder = folder
        self._fields = {normalize_key(name): name for name in _FIELD_PARSERS} | _SYNONYMS
        self._repos: dict[str, str] = {}

    def job(self, fields: dict[str, Any]) -> JobSpec:
        values: dict[str, Any] = {}
        for written, value in fields.items():
            name = self._field(written)
            if name is None or value is None or (isinstance(value, str) and not value.strip()):
                continue
            if name in values:
                raise ValueError(f"{name} is given twice")
            try:
                values[name] = _FIELD_PARSERS[name](_as_text(name, value))
            except (ValueError, ArgumentTypeError) as fault:
                raise ValueError(f"{name}: {str(fault)[:300]}") from None
        if missing := [name for name in REQUIRED if name not in values]:
            raise ValueError(f"it has no {' and no '.join(missing)}")
        if values["repo"] not in self._repos:
            self._repos[values["repo"]] = self._locate(values["repo"])
        values["repo"] = self._repos[values["repo"]]
        return JobSpec(**values)

    def _field(self, written: str) -> str | None:
        name = self._fields.get(normalize_key(written))
        if name is None and written.strip() and written not in self.ignored:
            close = suggestion(written, _FIELD_PARSERS)
            if close and abs(len(close) - len(written)) <= 1 and close[0] == written[0].lower():
                raise ValueError(f"there is no field {written!r}. Write {close}, or rename it to have it ignored")
            self.ignored.add(written)
        return name

    def _locate(self, repo: str) -> str:
        """Make a path absolute, from the jobs file's folder or the current one, since a worker runs elsewhere."""
        if re.match(r"[^/]+:", repo):
            return repo
        written = Path(os.path.expanduser(repo))  # noqa: PTH111 (it never raises)
        places = [os.path.normpath(start / written) for start in (self._folder, Path.cwd())]
        return next(filter(os.path.exists, places), places[0])


def _as_text(name: str, value: object) -> str:
    if name == "check" and isinstance(value, list) and value and all(isinstance(word, str) for word in value):
        value = shlex.join(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("it must be a text or a number")
    if isinstance(value, float) and name in ("id", "revision"):
        raise ValueError("put it in quotes, since as numbers 1.10 and 1.1 are the same")
    if len(text := str(value)) > MAX_FIELD_CHARACTERS:
        raise ValueError(f"it may have at most {MAX_FIELD_CHARACTERS:,} characters")
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text.strip()


def _id(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+=@-]*", text) or len(text.encode()) > MAX_ID_BYTES:
        how = f"Use up to {MAX_ID_BYTES} letters, digits and _ . + = @ -, and start with a letter or a digit"
        raise ValueError(f"{text[:60]!r} is not safe as a file name. {how}")
    return text


def _git_word(text: str) -> str:
    if text.startswith("-") or not text.isprintable():
        raise ValueError("it cannot start with - or hold a control character")
    return text


def _revision(text: str) -> str:
    if re.search(r"[\s:*]", _git_word(text)):
        raise ValueError(f"{text[:60]!r} is not a branch, a tag or a commit")
    return text


def _mode(text: str) -> str:
    if (mode := choice_name(text)) not in MODES:
        raise ValueError(f"{text[:60]!r} is not one of {', '.join(MODES)}")
    return mode


def _number(convert: Callable[[str], float]) -> Callable[[str], float]:
    """Also accept what spreadsheets write: 2,50 and 1,200.75 and 10.0 and 1E-05. Refuse 2,500 as ambiguous."""

    def read(text: str) -> float:
        text = re.sub(r"^(\$?\d+),(\d\d?)$", r"\1.\2", text)
        text = re.sub(r",(?=(\d{3},)*\d{3}\.)", "", text)
        if re.search(r"\d[,\s]\d", text):
            raise ValueError(f"write {text[:60]!r} with no separator of thousands, and a point before any decimals")
        is_float = re.fullmatch(r"\d+(\.\d+)?([eE][+-]?\d\d?)?", text)
        return convert(f"{Decimal(text).normalize():f}" if is_float else text)

    return read


_FIELD_PARSERS: dict[str, Callable[[str], object]] = {
    "id": _id,
    "repo": _git_word,
    "revision": _revision,
    "prompt": str,
    "check": str,
    "model": str,
    "engine": str,
    "mode": _mode,
    "budget": _number(dollars),
    "max_steps": _number(whole_number(1)),
    "timeout": _number(seconds),
}
