import codecs
import json
import sys

import pytest

from moorage.frontends.fleet.jobs import JobSpec, read_jobs
from tests.rig import refusal

REPO = "https://example.com/shop.git"
FIRST = JobSpec(id="1", repo=REPO, prompt='Say "é",\nand stop', budget=2.5, mode="auto-edit")
SECOND = JobSpec(id="b", repo=REPO, prompt="Go", check="make 'the tests'", timeout=900, max_steps=3)
LINES = (
    json.dumps({"id": 1, "repo": REPO, "prompt": FIRST.prompt, "budget": 2.5, "mode": "Auto_Edit", "check": None})
    + "\n\n"
    + json.dumps({"ID": "b", "repo": REPO, "prompt": "Go", "check": ["make", "the tests"], "timeout": "15m"})[:-1]
    + ', "maxSteps": 3}'
)
SHEET = (
    "ID{0}Repo{0}Prompt{0}Budget{0}Mode{0}Check{0}Timeout{0}Max steps{0}\n"
    f'1{{0}}{REPO}{{0}}"Say ""é"",\nand stop"{{0}}{{1}}{{0}}auto-edit\n'
    "{0}{0}{0}\n"
    f"b{{0}}{REPO}{{0}}Go{{0}}{{0}}{{0}}make 'the tests'{{0}}9.0E+02{{0}}3.0{{0}}\n"
)


def read(folder, content, name="jobs.jsonl", warnings=None):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_jobs(folder / name, [].append if warnings is None else warnings.append)


def line(**fields):
    return json.dumps({"id": "a", "repo": REPO, "prompt": "Go", **fields})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("jobs.jsonl", LINES),
        ("jobs.jsonl", codecs.BOM_UTF8 + LINES.replace("\n", "\r\n").encode()),
        ("jobs", LINES.encode("utf-16")),
        ("jobs.csv", codecs.BOM_UTF8 + SHEET.format(",", "$2.50").replace("\n", "\r\n").encode()),
        ("JOBS.CSV", ("sep=;\n" + SHEET.format(";", "2,5")).encode("cp1252")),
        ("jobs.txt", ("The migration\n\n" + SHEET.format("\t", "2.5")).encode("utf-16")),
    ],
    ids=["plain", "windows", "powershell", "excel", "european", "unicode-text"],
)
def test_jobs_are_the_same_however_the_file_was_saved(tmp_path, name, content):
    assert read(tmp_path, content, name) == [FIRST, SECOND]


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        (line(id="FIRST"), "the id 'FIRST' is taken by line 1"),
        *((line(id=name), "is not safe as a file name") for name in ("../a", "a/b", ".fleet", "-a", "a b", "é" * 101)),
        (line(prompt=" "), "it has no prompt"),
        (line(prompt={"text": "Go"}), "prompt: it must be a text"),
        (line(chek="make"), "there is no field 'chek'. Write check"),
        (line(repo="--upload-pack=x"), "repo: it cannot start with -"),
        (line(revision="main:other"), "revision: 'main:other' is not"),
        (line(revision=1.10), "revision: put it in quotes"),
        (line(mode="yolo"), "mode: 'yolo' is not one of read-only"),
        (line(budget=-1), "budget: '-1' is not an amount"),
        (line(budget="2,500"), "budget: write '2,500' with no separator"),
        (line(budget=1, max_cost=2), "budget is given twice"),
        (line()[:-1], "this is not JSON"),
        ("[" * 100_000, "this is not JSON"),
        ('"Go"', "this is not an object"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line(tmp_path, second, fault):
    message = refusal(lambda: read(tmp_path, f"{line(id='first')}\n\n{second}\n")).message
    assert "jobs.jsonl, line 3: " in message and fault in message


def test_every_fault_of_a_sheet_is_named_with_the_line_where_its_row_begins(tmp_path):
    sheet = (
        f'id,repo,prompt\na,{REPO},"Two\nlines"\nb,{REPO},Go, then stop\nc,,Go\nd,{REPO},"Never closed\ne,{REPO},Go\n'
    )
    faults = refusal(lambda: read(tmp_path, sheet, "jobs.csv")).message.splitlines()[1:]
    assert [fault.split(", line ")[1][:18] for fault in faults] == [
        "4: it has more cel",
        "5: it has no repo.",
        "6: a quote is out ",
    ]


def test_other_fields_are_ignored_with_a_warning_and_a_path_starts_at_the_file(tmp_path):
    (job,) = read(tmp_path, line(repo="../shop", owner="Ann"), warnings=(warnings := []))
    assert job.repo == str(tmp_path.parent / "shop") and warnings[0].endswith("are ignored: owner.")


def test_a_bad_file_is_refused_before_anything_starts(rig):
    rig.file("jobs.jsonl", f"{line()}\n{line()}\n")
    done = rig.cli("fleet", "run", "jobs.jsonl", "--out", "out", "--server", "127.0.0.1:0")
    assert (done.returncode, "line 2" in done.stderr, rig.file("out").exists()) == (2, True, False)


def test_without_the_extra_the_command_says_how_to_install_it(rig):
    program = "import sys; sys.modules['temporalio'] = None; from moorage.frontends.cli.main import main; main()"
    done = rig.cli("-c", program, "fleet", "worker", program=sys.executable)
    assert (done.returncode, "uv tool install '.[fleet]'" in done.stderr) == (2, True)
