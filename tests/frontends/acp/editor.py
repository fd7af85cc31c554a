"""The official SDK as the editor. Every line that `moorage acp` writes is checked against the SDK's types."""

import asyncio
import contextlib
import json
import os
import queue
import signal
import threading

import acp
import pydantic
from acp import schema as s

from tests.rig import BIN, PATIENCE

PARAMS = {
    "session/update": s.SessionNotification,
    "session/request_permission": s.RequestPermissionRequest,
    "elicitation/create": s.CreateFormSessionElicitationRequest,
    "$/cancel_request": s.CancelRequestNotification,
    "initialize": s.InitializeRequest,
    "session/new": s.NewSessionRequest,
    "session/load": s.LoadSessionRequest,
    "session/resume": s.ResumeSessionRequest,
    "session/prompt": s.PromptRequest,
    "session/cancel": s.CancelNotification,
    "session/set_mode": s.SetSessionModeRequest,
    "session/set_config_option": s.SetSessionConfigOptionSelectRequest,
}
RESULTS = {
    "initialize": s.InitializeResponse,
    "authenticate": s.AuthenticateResponse,
    "session/new": s.NewSessionResponse,
    "session/load": s.LoadSessionResponse,
    "session/resume": s.ResumeSessionResponse,
    "session/list": s.ListSessionsResponse,
    "session/close": s.CloseSessionResponse,
    "session/delete": s.DeleteSessionResponse,
    "session/prompt": s.PromptResponse,
    "session/set_mode": s.SetSessionModeResponse,
    "session/set_config_option": s.SetSessionConfigOptionResponse,
    "session/request_permission": s.RequestPermissionResponse,
}


def conform(value, kind):
    """The SDK drops or replaces much that is wrong, so the value must also come back from it unchanged."""
    if kind is s.InitializeResponse:  # the SDK would take a method with no type for a terminal one
        for method in value["authMethods"]:
            conform(method, s.TerminalAuthMethod if "type" in method else s.AuthMethodAgent)
        value = value | {"authMethods": []}
    assert kind.model_validate(value).model_dump(mode="json", by_alias=True, exclude_unset=True) == value


def check(message, methods):
    """`methods` has the method of each request of the other end's, by its id."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        conform(message["params"], PARAMS[message["method"]])
    elif "error" in message:
        conform(message["error"], s.Error)
    else:
        conform(message["result"], RESULTS[methods[message["id"]]])


def text(words):
    return s.TextContentBlock(text=words)


def failure(action):
    try:
        action()
    except acp.RequestError as error:
        return error
    raise AssertionError("it did not fail")


class Asked:
    """A request of the agent's, which the test answers when it likes."""

    def __init__(self, fields):
        self.fields, self.reply = fields, asyncio.get_running_loop().create_future()
        self.is_withdrawn = threading.Event()

    def answer(self, value):
        settle = self.reply.set_exception if isinstance(value, Exception) else self.reply.set_result
        self.reply.get_loop().call_soon_threadsafe(settle, value)

    def choose(self, option):
        self.answer(s.RequestPermissionResponse(outcome=s.AllowedOutcome(option_id=option)))

    def dismiss(self):
        self.answer(s.RequestPermissionResponse(outcome=s.DeniedOutcome()))


class Editor:
    """The SDK runs on a thread of its own, so that a test reads as a plain script. `lines` is all that came."""

    def __init__(self, rig, *flags, capabilities=None):
        self.rig, self.lines, self.faults, self._opened = rig, [], [], set()
        self._asked, self._methods, self._news = queue.Queue(), {}, threading.Condition()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._connect(flags))
        wanted = s.ClientCapabilities.model_validate(capabilities or {})
        self.hello = self.call("initialize", protocol_version=1, client_capabilities=wanted)

    def close(self):
        async def close():
            await self.agent.close()
            self.process.stdin.close()
            await self.process.wait()
            return (await self.process.stderr.read()).decode()

        complaints = self.run(close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert not self.faults
        assert "Traceback" not in complaints, complaints

    def reset(self):
        for session in self._opened:
            self.call("close_session", session_id=session)
        self._opened, self._asked = set(), queue.Queue()
        self.lines.clear()
        faults, self.faults = self.faults, []
        assert not faults

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(PATIENCE)

    def begin(self, method, **params):
        return asyncio.run_coroutine_threadsafe(getattr(self.agent, method)(**params), self._loop)

    def call(self, method, **params):
        return self.begin(method, **params).result(PATIENCE)

    def new(self, mode=None, **params):
        self.opened = self.call("new_session", cwd=str(self.rig.workspace), **params)
        self.session = self.opened.session_id
        self.rig.sessions.append(self.session)
        if mode:
            self.call("set_session_mode", session_id=self.session, mode_id=mode)
        return self.session

    def reopen(self, how, session, **params):
        self.session = session
        return self.call(f"{how}_session", session_id=session, cwd=str(self.rig.workspace), **params)

    def start(self, script=None, words="Do it.", *, session=None):
        if script is not None:
            self.rig.model.play(script)
        blocks = [text(words)] if isinstance(words, str) else words
        return self.begin("prompt", session_id=session or self.session, prompt=blocks)

    def prompt(self, script=None, words="Do it.", **options):
        return stop_reason(self.start(script, words, **options))

    def cancel(self):
        self.call("cancel", session_id=self.session)

    def asked(self):
        return self._asked.get(timeout=PATIENCE)

    def write(self, line):
        """Past the SDK, which sends nothing that is wrong. A short line is in the pipe when this returns."""
        if isinstance(line, dict):
            self._methods[line.get("id")] = line.get("method")
        data = line if isinstance(line, bytes) else json.dumps(line).encode()

        async def write():
            self.process.stdin.write(data + b"\n")

        self.run(write())

    def exchange(self, method, params):
        """The response to a request that the SDK would not send."""
        key = f"raw{len(self._methods)}"
        self.write({"jsonrpc": "2.0", "id": key, "method": method, "params": params})
        return self.until(lambda: next((line for line in self.lines if line.get("id") == key), None))

    def hang_up(self):
        self._loop.call_soon_threadsafe(self.process.stdin.close)
        return self.run(self.process.wait())

    def kill(self, number):
        os.kill(self.process.pid, number)
        return self.run(self.process.wait())

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.process.pid, signal.SIGCONT)

    def requests(self, method="session/request_permission"):
        return [line for line in self.lines if line.get("method") == method]

    def until(self, find):
        with self._news:
            found = self._news.wait_for(find, PATIENCE)
        assert found, self.lines[-10:]
        return found

    def updates(self, *kinds, session=None):
        notices = [line["params"] for line in list(self.lines) if line.get("method") == "session/update"]
        own = [notice["update"] for notice in notices if notice["sessionId"] == (session or self.session)]
        return [update for update in own if not kinds or update["sessionUpdate"] in kinds]

    def said(self, kind="agent_message_chunk", **options):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, **options))

    def calls(self):
        """The updates of each tool call."""
        found = {}
        for update in self.updates("tool_call", "tool_call_update"):
            found.setdefault(update["toolCallId"], []).append(update)
        return list(found.values())

    async def _connect(self, flags):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        self.process = await asyncio.create_subprocess_exec(
            BIN / "moorage", "acp", *flags, cwd=self.rig.workspace, env=self.rig.environment, limit=1 << 26, **pipes
        )
        checked = asyncio.StreamReader(limit=1 << 26)
        self._relay = asyncio.create_task(self._check_lines(checked))
        self.agent = acp.connect_to_agent(
            self, self.process.stdin, checked, observers=[self._note], use_unstable_protocol=True
        )

    def _note(self, event):
        if event.direction.value == "outgoing" and "method" in event.message:
            self._methods[event.message.get("id")] = event.message["method"]
            if event.message["method"] in ("session/load", "session/resume"):
                self._opened.add(event.message["params"]["sessionId"])

    async def _check_lines(self, checked):
        while line := await self.process.stdout.readline():
            try:
                message = json.loads(line)
                check(message, self._methods)
            except (AssertionError, ValueError, LookupError, pydantic.ValidationError) as error:
                self.faults.append((line[:2000], error))
            if "sessionId" in message.get("result", {}):
                self._opened.add(message["result"]["sessionId"])
            with self._news:
                self.lines.append(message)
                self._news.notify_all()
            checked.feed_data(line)
        checked.feed_eof()

    async def session_update(self, **_):
        pass

    async def request_permission(self, **fields):
        self._asked.put(asked := Asked(fields))
        try:
            return await asked.reply
        except asyncio.CancelledError:
            asked.is_withdrawn.set()
            raise

    create_elicitation = request_permission


def stop_reason(prompting):
    return prompting.result(PATIENCE).stop_reason


def statuses(updates):
    return [update["status"] for update in updates if "status" in update]


def shown(update):
    return "".join(part["content"].get("text", "") for part in update["content"] if part["type"] == "content")
