import base64
import io
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from moorage.core.screen import REDRAWN, last_frames, plain_text
from moorage.workspace import converter
from moorage.workspace.errors import ToolError
from tests.pictures import picture


def pdf(*texts, password=None):
    def table(**fields):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})

    writer = PdfWriter()
    for text in texts:
        page, content = writer.add_blank_page(200, 200), ContentStream(None, writer)
        font = table(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
        page[NameObject("/Resources")] = table(Font=table(F=font))
        content.set_data(f"BT /F 9 Tf 9 9 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
        page.compress_content_streams()
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def notebook(*cells):
    made = [{"cell_type": "code", "metadata": {}, "execution_count": 1, "outputs": [], **cell} for cell in cells]
    return json.dumps({"cells": made, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1) + "\n"


def test_a_pdf_is_read_as_text_by_page_and_a_damaged_one_is_named(rig):
    rig.file("paper", pdf("First", "Second", ""))
    rig.file("bad.pdf", b"%PDF-1.7\nrubbish")
    assert rig.use("Read", {"file_path": "paper", "pages": "2-"}, mode="auto").text == (
        "[Page 2 of 3]\nSecond\n\n[Page 3 of 3]\n(No text. It may be a scan or a drawing.)"
    )
    assert "it is damaged" in rig.use("Read", {"path": "bad.pdf"}, mode="auto").text


def test_a_long_pdf_says_how_to_go_on_and_one_that_opens_without_a_password_is_read():
    text = converter.pdf(pdf(*range(25), password=""), "").text
    assert text.endswith('[Page 20 of 25]\n19\n\n[The PDF goes on. Give pages="21-" for more.]')


@pytest.mark.parametrize(
    ("pages", "password", "cause"), [("3", None, "has 1 page"), ("x", None, "write `pages`"), ("", "p", "a password")]
)
def test_what_cannot_be_read_of_a_pdf_is_explained(pages, password, cause):
    with pytest.raises(ToolError, match=cause):
        converter.pdf(pdf("One", password=password), pages)


def test_a_notebook_is_read_as_cells_with_their_output_and_pictures(rig):
    plot = {
        "output_type": "display_data",
        "metadata": {},
        "data": {"image/png": base64.b64encode(picture((4, 4))).decode()},
    }
    error = {"output_type": "error", "ename": "E", "evalue": "", "traceback": ["\x1b[31mNameError\x1b[0m: y"]}
    cells = notebook({"source": ["x = 1\n", "plot(x)"], "outputs": [plot]}, {"source": "y", "outputs": [error]})
    rig.file("n.IPYNB", "\ufeff" + cells.replace("\n", "\r\n"))
    result = rig.use("Read", {"path": "n.IPYNB"}, mode="auto")
    assert [line.partition("\t")[2] for line in result.text.split("\n")[:-1]] == [
        *("[Cell 1: code]", "x = 1", "plot(x)", "[Output of cell 1: image/png]"),
        *("[Cell 2: code]", "y", "[Output of cell 2]", "NameError: y"),
    ]
    assert len(result.images) == 1
    assert '"nbformat": 4' in rig.use("Read", {"path": "n.IPYNB", "raw": True}, mode="auto").text


def test_output_keeps_the_last_frame_of_a_line_and_no_escape_sequence():
    bar = "".join(f"\r\x1b[K{n}%" for n in range(101))
    assert last_frames(plain_text(f"\x1b]0;title\x07a\r\n{bar}\r   \r\nb\rc")) == f"a\r\n{REDRAWN}\n100%\nc"


def test_a_pdf_is_fetched_as_text_too(rig):
    rig.configure('[permissions]\nallow = ["WebFetch"]')
    rig.file("a.pdf", pdf("First", "Second"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=rig.workspace)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        arguments = {"url": f"http://127.0.0.1:{server.server_port}/a.pdf", "pages": "2", "prompt": "Sum it up."}
        assert rig.use("WebFetch", arguments, mode="auto").text == "[Page 2 of 2]\nSecond"
