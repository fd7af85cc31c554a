import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from moorage import protocol as p
from moorage.features.web_search.provider_search import search_of
from moorage.testing import Call, Reply
from tests.providers.vendors import KEYS, check_types, endpoint
from tests.rig import bash, steps, until

SEARCH = Call("WebSearch", {"query": "tide tables & times"})
ROWS = [
    {
        "url": "https://tides.test/a",
        "title": "<strong>Tide</strong>s",
        "content": "High at <6>.",
        "description": "High at <6>.",
    },
    {"url": "https://ads.spam.test/b", "title": "Buy"},
    {"url": "javascript:alert(1)", "title": "No page"},
]
FOUND = "Sources:\n1. Tides\n   https://tides.test/a\n   High at <6>.\n2. Buy\n   https://ads.spam.test/b"
KEY = "a-key-for-searching"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        query = body.get("query") or parse_qs(urlsplit(self.path).query)["q"][0]
        self.server.asked.append(SimpleNamespace(query=query, headers=self.headers, path=urlsplit(self.path).path))
        self.server.may_answer.wait()
        status, answer = self.server.answer
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.encode())

    do_GET = do_POST


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.may_answer = [], threading.Event()
        server.answer = 200, json.dumps({"results": ROWS, "web": {"results": ROWS}})
        server.may_answer.set()
        server.table = lambda name="searxng": (
            f'[search]\nservice = "{name}"\nurl = "http://127.0.0.1:{server.server_port}"\n'
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def search(rig, call=SEARCH, **options):
    return rig.use(
        call.name, call.arguments, **{"mode": "auto", "session": rig.session(allow=("WebSearch",))} | options
    )


def searches(rig):
    ids = [event.request_id for event in rig.events(p.ModelRequested) if event.kind == "web_search"]
    return [event for event in rig.events(p.ModelFinished) if event.request_id in ids]


@pytest.mark.parametrize(
    ("name", "header", "value"),
    [
        ("brave", "X-Subscription-Token", KEY),
        ("tavily", "Authorization", f"Bearer {KEY}"),
        ("searxng", "Accept", "application/json"),
    ],
)
def test_a_service_gives_sources_and_is_metered(rig, service, name, header, value):
    rig.configure(f'{service.table(name)}api_key_env = "FOR_SEARCH"\nprice = 5')
    rig.environment["FOR_SEARCH"] = KEY
    assert search(rig).text == FOUND
    (asked,) = service.asked
    assert (asked.query, asked.path, asked.headers[header]) == ("tide tables & times", "/search", value)
    assert [(event.status, event.cost) for event in searches(rig)] == [("ok", 0.005)]
    assert "web_search" in rig.cli("usage", "--by", "kind").stdout


def test_it_asks_below_full_mode_and_one_approval_can_cover_the_session(rig, service):
    rig.configure(service.table())
    assert [rig.outcome(SEARCH, mode) for mode in ("read-only", "full")] == ["ask", "ok"]
    rig.start(steps(SEARCH, Call("WebSearch", {"query": "other"}), "Done."), mode="auto")
    asked = rig.asked()
    assert asked.rules == ("WebSearch",) and len(service.asked) == 1
    rig.answer(asked, scope="session")
    assert rig.wait().status == "completed" and len(service.asked) == 3


def test_rules_deny_queries_and_sites(rig, service):
    rig.configure(f'{service.table()}[permissions]\ndeny = ["WebSearch(*merger*)", "WebFetch(*.spam.test)"]')
    assert search(rig, Call("WebSearch", {"query": "the merger"})).status == "denied" and service.asked == []
    text = search(rig).text
    assert "spam" not in text and "tides.test" in text


def test_domains_narrow_the_search(rig, service):
    rig.configure(service.table())
    text = search(rig, Call("WebSearch", {"query": "tide", "allowed_domains": ["https://Tides.test/"]})).text
    assert service.asked[0].query == "tide site:tides.test" and "spam" not in text and "tides.test" in text


def test_no_secret_reaches_the_service_and_its_key_reaches_no_model(rig, service):
    rig.configure(f'{service.table("tavily")}api_key_env = "FOR_SEARCH"')
    rig.environment["FOR_SEARCH"] = KEY
    rig.file(".env", "API_TOKEN=Zx81kQ0aa7731bbQ")
    for secret in ("Zx81kQ0aa7731bbQ", "ghp_" + "a1" * 15):
        assert "holds a secret" in search(rig, Call("WebSearch", {"query": f"what is {secret}"})).text
    assert service.asked == []
    service.answer = 401, f"{KEY} is wrong"
    assert search(rig).text == "WebSearch failed: tavily answered HTTP 401: [secret] is wrong."
    assert [(event.status, event.cost) for event in searches(rig)] == [("failed", 0)]
    assert search(rig, bash("echo ${FOR_SEARCH:-unset}")).text.startswith("unset")


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ("", None),
        ('[search]\nservice = "searxng"\nurl = "http://127.0.0.1:9"\n[permissions]\ndeny = ["WebSearch"]', None),
        ('[search]\nservice = "brave"', "Export your key for brave as BRAVE_API_KEY"),
        ('[search]\nservice = "searxng"', "Set `url`"),
        ('[search]\nurl = "http://127.0.0.1:9"', "need a `service`"),
        ('[search]\nservice = "provider"', "scripted/model has no search"),
    ],
)
def test_it_is_not_offered_where_it_cannot_work(rig, warnings, table, warning):
    rig.configure(table)
    assert "Use WebFetch" in search(rig).text and b"WebSearch" not in rig.model.requests[0].raw
    assert [warning in text for text in warnings()] == [True] * bool(warning)


def test_a_stop_ends_the_search_in_the_log(rig, service):
    rig.configure(service.table())
    service.may_answer.clear()
    rig.start(steps(SEARCH, "Done."), session=rig.session(allow=("WebSearch",)), mode="auto")
    until(lambda: service.asked)
    assert rig.stop().status == "cancelled" and [event.status for event in searches(rig)] == ["aborted"]


@pytest.mark.e2e
def test_a_search_that_a_crash_cut_off_is_made_again(own, service):
    own.configure(service.table())
    service.may_answer.clear()
    own.start(steps(SEARCH, "Done."), session=own.session(allow=("WebSearch",)), mode="auto")
    until(lambda: service.asked)
    own.kill_host()
    service.may_answer.set()
    assert own.wait().status == "completed" and own.model.requests[-1].results == [FOUND]
    assert sorted(event.status for event in searches(own)) == ["interrupted", "ok"]


def test_only_a_providers_own_address_is_taken_to_have_its_search():
    def has_search(name, **variables):
        return search_of(endpoint("", name, **KEYS, **variables), is_demanded=False) is not None

    assert all(map(has_search, ["anthropic/claude-opus-5-5", "openai/gpt-6.2-sol", "gemini/gemini-3.8-flash"]))
    assert all(map(has_search, ["openrouter/a/b", "vertex/claude-opus-5-5", "vertex/gemini-3.8-flash"]))
    assert not any(map(has_search, ["bedrock/claude", "groq/m", "ollama/m", "openai/gpt-4"]))
    assert not has_search("anthropic/claude-opus-5-5", ANTHROPIC_BASE_URL="https://gateway.test")


PAGE = {"url": "https://tides.test/a", "title": "Tides"}
ANTHROPIC = {
    "id": "m",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "stop_reason": "end_turn",
    "content": [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tide"}},
        {
            "type": "web_search_tool_result",
            "tool_use_id": "s",
            "content": [{"type": "web_search_result", "encrypted_content": "x", **PAGE}],
        },
        {
            "type": "text",
            "text": "High at six.",
            "citations": [{"type": "web_search_result_location", "cited_text": "Six.", "encrypted_index": "x", **PAGE}],
        },
    ],
    "usage": {
        "input_tokens": 1000,
        "output_tokens": 100,
        "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 0},
    },
}
CITED = {
    "type": "output_text",
    "text": "High at six.",
    "annotations": [{"type": "url_citation", "start_index": 0, "end_index": 4, **PAGE}],
}
CALLED = {"type": "web_search_call", "id": "s", "status": "completed", "action": {"type": "search", "query": "tide"}}
OPENAI = {
    "object": "response",
    "status": "completed",
    "output": [
        CALLED,
        CALLED,
        {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [CITED]},
    ],
    "usage": {"input_tokens": 1000, "output_tokens": 100},
}
GROUNDING = {"webSearchQueries": ["a", "b"], "groundingChunks": [{"web": {"uri": PAGE["url"], "title": "tides.test"}}]}
GEMINI = {
    "candidates": [
        {
            "content": {"role": "model", "parts": [{"text": "High at six."}]},
            "finishReason": "STOP",
            "groundingMetadata": GROUNDING,
        }
    ],
    "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
}


def check_response(api, response):
    """Fails unless the vendor's types accept what the test sends in its name."""
    if api == "anthropic":
        from anthropic.types import Message

        Message.model_validate(response)
    elif api == "gemini":
        from google.genai.types import GenerateContentResponse

        GenerateContentResponse.model_validate(response)
    else:
        from openai.types.responses import ResponseFunctionWebSearch, ResponseOutputMessage

        ResponseFunctionWebSearch.model_validate(response["output"][0])
        ResponseOutputMessage.model_validate(response["output"][-1])


def through_the_provider(rig, api, *answers):
    price = "price = { input = 2, output = 10, web_search = 10 }"
    rig.configure(f'[connections.scripted.models.model]\n{price}\n[search]\nservice = "provider"', api=api)
    rig.model.play([], side=answers)


@pytest.mark.parametrize(
    ("api", "response"), [("anthropic", ANTHROPIC), ("openai-responses", OPENAI), ("gemini", GEMINI)]
)
@pytest.mark.e2e
def test_the_providers_own_search_gives_sources_and_is_priced(rig, api, response):
    check_response(api, response)
    through_the_provider(rig, api, Reply("Busy.", status=529), Reply(raw=[json.dumps(response).encode()]))
    text = search(rig, Call("WebSearch", {"query": "tide", "allowed_domains": ["tides.test"]})).text
    assert text.startswith("High at six.\n\nSources:\n1. ") and text.count(PAGE["url"]) == 1
    asked = rig.model.requests[2]
    check_types(api, asked.body | ({} if api == "gemini" else {"stream": True}))
    assert asked.prompts == ["tide site:tides.test"] and b"earch" in json.dumps(asked.body["tools"]).encode()
    assert [(event.status, event.cost) for event in searches(rig)] == [("failed", 0), ("ok", 0.023)]


def test_a_provider_that_refuses_to_search_is_not_offered_it_again(rig, warnings):
    through_the_provider(rig, "anthropic", Reply("Web search is not enabled for this organization.", status=400))
    assert search(rig).status == "error"
    rig.turn(["Done."], session=rig.sessions[-1])
    assert "WebSearch" not in rig.model.requests[-1].tools and "not enabled" in warnings()[0]
