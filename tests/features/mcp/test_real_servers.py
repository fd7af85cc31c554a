"""Servers by other makers, which `.ci/install-mcp-servers` installs."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from moorage import protocol as p
from tests.features.mcp.support import docs, load, results, warnings
from tests.features.mcp.test_schemas import check_portable
from tests.rig import until

PROGRAMS = Path(sys.prefix, "mcp-servers/node_modules/.bin")
NODE, CHROMIUM = shutil.which("node"), shutil.which("chromium")
# The reference server has no option for its address, and would listen on all of them.
ON_LOOPBACK = """import net from "node:net"; const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) { return listen.call(this, port, "127.0.0.1", ...rest); };"""

pytestmark = [
    pytest.mark.e2e,
    pytest.mark.skipif(not (NODE and PROGRAMS.exists()), reason="needs node, and .ci/install-mcp-servers"),
]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listen(rig, port, *words):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = rig.spawn(*words, program=NODE, env=rig.environment | {"PORT": str(port)}, **quiet)
    until(is_up, "the server to listen")
    return child


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_the_reference_server(rig, port, transport):
    words = ["--import", str(rig.file("loopback.mjs", ON_LOOPBACK)), str(PROGRAMS / "mcp-server-everything"), transport]
    if transport == "stdio":
        rig.configure(f"[mcp.docs]\ncommand = {json.dumps([NODE, *words])}")
    else:
        child, path, kind = listen(rig, port, *words), *(("sse", "sse") if transport == "sse" else ("mcp", "http"))
        rig.configure(f'[mcp.docs]\nurl = "http://127.0.0.1:{port}/{path}"\ntype = "{kind}"')
    _, total, wrong, image, slow, listed, read = results(
        rig,
        load(),
        docs("get-sum", a=2, b=40),
        docs("get-sum", a="two"),
        docs("get-tiny-image"),
        docs("trigger-long-running-operation", duration=0.2, steps=2),
        docs("list_resources"),
        docs("read_resource", uri="demo://resource/dynamic/text/7"),
    )
    assert "42" in total.text and "not run" in wrong.text and len(image.images) == 1 and slow.status == "ok"
    assert "demo://resource/dynamic/text/{resourceId}" in listed.text and "Resource 7" in read.text
    assert warnings(rig) == []
    if transport != "stdio":  # it forgets its connections
        child.kill()
        child.wait()
        listen(rig, port, *words)
        assert results(rig, docs("echo", message="again"), session=rig.sessions[-1])[0].text == "Echo: again"
    rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_playwright_server_keeps_its_page_between_turns(rig, port, transport):
    words = [
        str(PROGRAMS / "playwright-mcp"),
        "--headless",
        "--isolated",
        "--no-sandbox",
        "--executable-path",
        CHROMIUM,
    ]
    if transport == "stdio":
        rig.configure(f"[mcp.docs]\ncommand = {json.dumps([NODE, *words])}")
    else:
        listen(rig, port, *words, "--host", "127.0.0.1", "--port", port, "--allowed-hosts", f"127.0.0.1:{port}")
        rig.configure(f'[mcp.docs]\nurl = "http://127.0.0.1:{port}/mcp"')
    assert results(rig, load(), docs("browser_navigate", url="data:text/html,<h1>High water</h1>"))[1].status == "ok"
    page, shot, _ = results(
        rig, docs("browser_snapshot"), docs("browser_take_screenshot"), docs("browser_close"), session=rig.sessions[-1]
    )
    assert "High water" in page.text and len(shot.images) == 1, shot.text
    for tool in rig.events(p.ContextSet)[-1].tools:
        if tool.name.startswith("mcp__"):
            check_portable(tool.parameters)
    rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))
