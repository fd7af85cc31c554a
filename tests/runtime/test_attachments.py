import base64
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage import protocol as p
from moorage.core.attachments import split_files, with_files
from moorage.testing import Call, Reply
from tests.pictures import picture
from tests.rig import of_type, refusal
from tests.tools.test_documents import notebook, pdf

PIECES = st.lists(st.sampled_from(["a", "é", "\n", "\n</attachment>", '\n\n<attachment name="x" characters="1">\n']))


def attach(rig, name, data, script=("Seen.",), text="Look.", **options):
    return rig.turn(list(script), text, attachments=(p.Attachment(name=name, data=data),), **options)


def message(rig):
    return of_type(rig.client.call(p.ViewQuery(session_id=rig.sessions[-1])).items, p.MessageItem)[0]


@given(st.lists(PIECES.map("".join), max_size=3))
def test_no_content_can_end_its_attachment_early(contents):
    files = tuple(p.AttachedFile(name="a b.txt", text=text) for text in contents)
    assert split_files(with_files("Look.", files)) == ("Look.", files)


@pytest.mark.parametrize(
    "data",
    [
        "naïve\nline\n".encode(),
        "naïve\r\nline\r\n".encode("utf-8-sig"),
        "naïve\nline\n".encode("utf-16"),
        "naïve\nline\n".encode("cp1252"),
    ],
)
def test_text_in_any_encoding_reaches_the_model_and_is_shown_apart_from_the_message(rig, data):
    attach(rig, "notes.txt", data)
    assert "naïve\nline\n" in rig.model.requests[0].prompts[-1]
    assert (message(rig).text, message(rig).files) == (
        "Look.",
        (p.AttachedFile(name="notes.txt", text="naïve\nline\n"),),
    )
    assert rig.snapshot().session.title == "Look."


def test_the_command_line_attaches_a_pdf_a_notebook_and_an_image_with_no_prompt(rig):
    output = {
        "output_type": "display_data",
        "metadata": {},
        "data": {"image/png": base64.b64encode(picture((9, 9))).decode()},
    }
    cell = {"cell_type": "code", "source": "plot(tides)", "metadata": {}, "execution_count": 1, "outputs": [output]}
    files = {"a.pdf": pdf("High water"), "b.ipynb": notebook(cell), "c.png": picture((8, 8))}
    rig.model.play(["Seen."])
    assert rig.cli("run", *(f"--attach={rig.file(name, data).name}" for name, data in files.items())).returncode == 0
    (session,) = rig.json("sessions", "list", "--here")
    rig.sessions.append(session["id"])
    assert (session["title"], len(message(rig).images)) == ("a.pdf, b.ipynb", 2)
    assert b"High water" in rig.model.requests[0].raw
    assert b"[Cell 1: code]\\nplot(tides)" in rig.model.requests[0].raw


def test_the_agent_can_read_the_rest_of_a_long_file_in_the_default_mode_and_no_secret(rig):
    rig.environment["OPENAI_API_KEY"] = key = "sk-not-a-real-key-0123456789"

    def script(request):
        path, offset = re.search(r"Read (\S+) with offset=(\d+)", request.prompts[-1]).groups()
        return "Read." if request.results else Reply(calls=[Call("Read", {"path": path, "offset": int(offset)})])

    data = f"{key}\n{'a line of twenty one' * 5}\n".encode() * 1000 + b"the very end"
    rig.turn(script, attachments=(p.Attachment(name="../../big.log", data=data),), mode="auto")
    assert "the very end" in rig.model.requests[1].results[0]
    assert key.encode() not in rig.model.requests[1].raw
    (copy,) = (rig.root.outputs / rig.sessions[-1]).glob("attachment-*")
    assert key not in copy.read_text()


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"PK\x03\x04\0\0\1", "not text"), (b"%PDF-1.7 torn", "damaged"), (b"\x89PNG\r\n\x1a\n", "image")],
)
def test_a_file_that_cannot_be_read_is_named_and_starts_no_turn(rig, data, cause):
    error = refusal(lambda: attach(rig, "odd.bin", data))
    assert error.message.startswith("odd.bin cannot be attached")
    assert cause in error.message
    assert rig.snapshot().turn is None
