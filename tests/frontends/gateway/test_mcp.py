"""The MCP server and its sign-in, as the official client and a hand-written one meet them."""

import asyncio
import base64
import hashlib
import html
import json
import re
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from moorage import protocol as p
from moorage.testing import Call
from tests.frontends.gateway.site import paired
from tests.rig import BIN, bash, gated, steps

CALLBACK = "http://127.0.0.1:9/callback"
VERIFIER = "v" * 50
FORM = {"Content_Type": "application/x-www-form-urlencoded"}


def use(gateway, token, tool, **arguments):
    """The tool's result, or the text of its error."""
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    answer = gateway.request("POST", "/mcp", request, token=token, Accept="application/json, text/event-stream")
    result = json.loads(re.findall(r"^data: (.*)$", answer.text, re.M)[-1])["result"]
    return result["content"][0]["text"] if result.get("isError") else result["structuredContent"]


async def run_a_turn(client, **where):
    started = await client.call_tool("start_session", {"prompt": "Say hello.", **where})
    assert not started.is_error, started.content
    session = {"session_id": started.structured_content["sessionId"]}
    return started.structured_content, (await client.call_tool("wait_for_session", session)).structured_content


@pytest.mark.parametrize("era", ["auto", pytest.param("legacy", marks=pytest.mark.e2e)])
def test_the_official_client_signs_in_and_runs_a_turn(rig, gateway, era):
    rig.open_to_callers()
    code = rig.client.call(p.PairingBegin(mode="auto-edit")).code
    rig.model.play(steps(Call("Write", {"path": "hello.txt", "content": "hi"}), "Hello."))

    async def consent(url):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            page = await browser.get(url)
            assert "Let “<bdi>An editor</bdi>” use Moorage?" in page.text
            await browser.post(page.url.join(re.search(r'action="(.*?)"', page.text)[1]), data={"code": code})

    async def main():
        async with asyncio.TaskGroup() as person:

            async def open_url(url):
                person.create_task(consent(url))

            async with (
                httpx2.AsyncClient(auth=BrowserAuth("An editor", open_url=open_url), timeout=30) as http,
                Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=era) as client,
            ):
                return await client.list_tools(), await run_a_turn(client, cwd=str(rig.workspace))

    listed, (started, ended) = asyncio.run(main())
    assert sorted(tool.name for tool in listed.tools) == [
        *("list_sessions", "read_session", "send_message", "start_session", "stop_session", "wait_for_session")
    ]
    assert (started["mode"], ended["done"], ended["turn"]["answer"]) == ("auto-edit", True, "Hello.")
    assert rig.file("hello.txt").read_text() == "hi"
    pairing = rig.client.call(p.PairingList()).pairings[-1]
    assert (pairing.kind, pairing.label) == ("mcp", "An editor")


@pytest.mark.e2e
def test_on_stdio_it_works_in_its_own_folder_within_its_access(rig):
    rig.model.play(["Hello."])
    command = {"command": str(BIN / "moorage"), "args": ["mcp", "serve"], "env": rig.environment, "cwd": rig.workspace}

    async def main():
        async with Client(StdioServerParameters(**command)) as client:
            return await run_a_turn(client), await client.call_tool("start_session", {"prompt": "Go.", "mode": "full"})

    (started, ended), above = asyncio.run(main())
    assert (started["cwd"], started["mode"], ended["turn"]["answer"]) == (str(rig.workspace), "auto", "Hello.")
    assert above.is_error and "needs full access" in above.content[0].text


def test_a_retry_key_holds_for_its_own_credential_alone(rig, gateway):
    rig.open_to_callers()
    rig.model.play(lambda _: "Done.")
    one, other = paired(rig)[0], paired(rig)[0]
    task = {"prompt": "Go.", "cwd": str(rig.workspace), "client_request_id": "k"}
    first = use(gateway, one, "start_session", **task)
    assert use(gateway, one, "start_session", **task) == first
    assert use(gateway, other, "start_session", **task)["sessionId"] != first["sessionId"]
    assert "conflict" in use(gateway, one, "start_session", **task | {"prompt": "Another."})
    for name in (first["sessionId"], first["sessionId"][:8]):
        use(gateway, one, "send_message", session_id=name, text="More.", client_request_id="m")
    assert use(gateway, one, "wait_for_session", session_id=first["sessionId"])["done"]
    assert [event.text for event in rig.events(p.UserMessage, first["sessionId"])] == ["Go.", "More."]
    assert len(use(gateway, one, "list_sessions", cwd=str(rig.workspace))["sessions"]) == 2


def test_a_wait_is_bounded_and_only_enough_access_can_stop_the_work(rig, gateway):
    session = rig.start(steps(bash(gated()), "Done."), mode="full")
    rig.started()
    lower, full = paired(rig)[0], paired(rig, "full")[0]
    waited = use(gateway, lower, "wait_for_session", session_id=session, timeout_seconds=0.1)
    assert (waited["status"], waited["done"]) == ("running", False)
    assert "forbidden" in use(gateway, lower, "stop_session", session_id=session)
    assert "forbidden" in use(gateway, lower, "send_message", session_id=session, text="Go.")
    use(gateway, full, "stop_session", session_id=session)
    assert (
        use(gateway, lower, "wait_for_session", session_id=session, timeout_seconds=10**9)["turn"]["status"]
        == "cancelled"
    )


def test_a_wait_returns_when_a_person_is_needed(rig, gateway):
    session = rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), mode="ask")
    waited = use(gateway, paired(rig)[0], "wait_for_session", session_id=session)
    assert (waited["status"], [asked["id"] for asked in waited["waitingFor"]]) == ("waiting", [rig.asked().id])


def test_a_long_conversation_is_read_in_pages(rig, gateway):
    session, token = rig.session(), paired(rig, "read-only")[0]
    for number in range(3):
        rig.turn(["a" * 30_000], f"{number} {'q' * 19_000}", session=session)
    pages = [use(gateway, token, "read_session", session_id=session)]
    while pages[-1]["more"]:
        pages.append(use(gateway, token, "read_session", session_id=session, after=pages[-1]["after"]))
    assert len(pages) > 1 and all(len(json.dumps(page)) < 90_000 for page in pages)
    assert [entry["kind"] for page in pages for entry in page["entries"]] == ["user", "assistant", "end"] * 3


def register(gateway, *uris, name="A client"):
    return gateway.request("POST", "/register", {"client_name": name, "redirect_uris": list(uris)})


def authorize(gateway, client_id, **changes):
    challenge = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")
    query = {"client_id": client_id, "redirect_uri": CALLBACK, "response_type": "code", "state": "s&1"}
    query |= {"code_challenge": challenge, "code_challenge_method": "S256", **changes}
    return gateway.request("GET", f"/authorize?{urlencode({key: value for key, value in query.items() if value})}")


def returned(answer):
    assert answer.headers["location"].startswith(f"{CALLBACK}?")
    return {key: value for key, (value,) in parse_qs(urlsplit(answer.headers["location"]).query).items()}


def grant_for(rig, gateway, client_id):
    page, code = authorize(gateway, client_id).headers["location"], rig.client.call(p.PairingBegin()).code
    back = returned(gateway.request("POST", page, urlencode({"code": code}), **FORM))
    assert back["state"] == "s&1"
    return back["code"]


def redeem(gateway, client_id, grant, verifier=VERIFIER):
    form = {"grant_type": "authorization_code", "client_id": client_id, "code": grant, "code_verifier": verifier}
    return gateway.request("POST", "/token", urlencode(form | {"redirect_uri": CALLBACK}), **FORM)


def test_a_grant_is_exchanged_once_by_its_own_client_with_its_verifier(rig, gateway):
    mine, other = (register(gateway, CALLBACK, name=name).json["client_id"] for name in ("Mine", "Other"))
    assert redeem(gateway, mine, grant_for(rig, gateway, mine), "w" * 50).json["error"] == "invalid_grant"
    assert redeem(gateway, other, grant_for(rig, gateway, mine)).json["error"] == "invalid_grant"
    token = redeem(gateway, mine, grant := grant_for(rig, gateway, mine)).json["access_token"]
    assert redeem(gateway, mine, grant).json["error"] == "invalid_grant"
    assert "sessions" in use(gateway, token, "list_sessions")
    assert gateway.request("GET", "/pairing", token=token).status == 403
    with pytest.raises(Exception, match="403"), gateway.websocket(token):
        pass


def test_there_is_no_grant_without_pkce_consent_and_a_registered_address(gateway):
    client_id = register(gateway, CALLBACK, name='<img src=x onerror="alert(1)">').json["client_id"]
    for changes in ({"code_challenge": None}, {"code_challenge_method": "plain"}):
        assert returned(authorize(gateway, client_id, **changes))["error"] == "invalid_request"
    assert authorize(gateway, client_id, redirect_uri="https://evil.example/").status == 400
    page = authorize(gateway, client_id).headers["location"]
    wrong = gateway.request("POST", page, "code=WRONG", **FORM)
    assert wrong.status == 401 and "wrong, used or expired" in wrong.text
    assert "<img src=x" not in wrong.text and "<img src=x" in html.unescape(wrong.text)
    assert returned(gateway.request("POST", page, "deny=1", **FORM))["error"] == "access_denied"


@pytest.mark.parametrize("uri", ["javascript:alert(1)", "http://evil.example/", "data:text/html,x", "https://a@b/"])
def test_an_unsafe_redirect_is_refused_even_in_a_forged_id(gateway, uri):
    def spell(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode()

    assert register(gateway, uri).status == 400
    forged = spell(["Forged", [uri], None])
    assert authorize(gateway, forged, redirect_uri=uri).status == 400
    for client_id in (forged, register(gateway, CALLBACK).json["client_id"]):
        asked = spell([client_id, uri, True, "challenge", None])
        assert gateway.request("POST", f"/consent?request={asked}", "deny=1", **FORM).status == 400
