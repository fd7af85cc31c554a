"""A model of the loop, which writes valid logs with no host.

`next_action` and the clients' commands are the real ones. The provider, the tools, the clock and the crashes are
chosen at random. A crash ends an action between two of its commits, which is all that a log can show of one.
"""

from collections import Counter
from itertools import count

from msgspec.structs import replace

from moorage.core import actions, commands, compaction
from moorage.core import events as ev
from moorage.core.errors import BAD_REASONING, BAD_REPLY, MANY_IMAGES, NO_IMAGES, OVERFLOW, MoorageError
from moorage.core.fold import apply
from moorage.core.prompt import refresh_context
from moorage.core.state import SessionState
from moorage.core.values import Answer, Failure, Image, Interaction, Limits, Message, Settings, ToolCall, Usage

PARALLEL = {"Read"}
MODELS = ["local/first", "local/second"]
PICTURE = Image(media_type="image/png", blob="picture")
LIMITS = [None, None, Limits(max_steps=2), Limits(timeout_seconds=30), Limits(max_cost=0.02)]
FAILURES = ["server_error", "server_error", "rate_limited", OVERFLOW, BAD_REPLY, NO_IMAGES, MANY_IMAGES, BAD_REASONING]
MAX_ACTIONS_TO_SETTLE = 500


class Loop:
    """`commits` is the log. `on_commit` sees each before it is folded, and `on_action` each action."""

    def __init__(self, rng, on_commit=lambda loop, events: None, on_action=lambda loop, action: None):
        self.rng, self._on_commit, self._on_action = rng, on_commit, on_action
        self.now = 1_000_000.0
        self.created = ev.SessionCreated(seq=1, at=self.now, cwd="/w", settings=Settings(model=MODELS[0], mode="ask"))
        self.state = SessionState.begin("s", self.created)
        self.commits = []
        self.effects = Counter()  # how often each call has been started
        self._ids = (f"id{number}" for number in count())
        self._is_calm = False  # no more faults or commands
        self._habit = rng.choice(["varies"] * 4 + ["repeats", "is cut"])

    @property
    def events(self):
        return [event for commit in self.commits for event in commit]

    def run(self, steps=40):
        """Some eventful steps, and then quiet ones until all is done."""
        for _ in range(steps):
            self._interfere()
            if not self._step():
                self._command()
        self._is_calm = True
        for _ in range(MAX_ACTIONS_TO_SETTLE):
            if not self._step():
                if not self.state.interactions:
                    return self
                self._answer()
        raise AssertionError("the session never came to rest")

    def next_action(self):
        return actions.next_action(self.state, self.now, PARALLEL)

    def commit(self, *given):
        events = [replace(event, seq=self.state.seq + n, at=self.now) for n, event in enumerate(given, 1)]
        if events:
            self._on_commit(self, events)
            self.commits.append(events)
            for event in events:
                apply(self.state, event)

    def _chance(self, share):
        return not self._is_calm and self.rng.random() < share

    def _step(self):
        self._on_action(self, action := self.next_action())
        match action:
            case actions.RecordEvents(events):
                self.commit(*events)
            case actions.TakeCheckpoint():
                self.commit(ev.CheckpointTaken(turn_id=self.state.turn.id, when="after", tree=self._tree()))
            case actions.Pause(until):
                self.now = until
            case actions.AskModel():
                self._ask(self.state.turn)
            case actions.RunCalls(call_ids):
                for call_id in call_ids:
                    self._run_call(self.state.turn, self.state.turn.calls[call_id])
            case actions.StopCalls(call_ids):
                for call_id in call_ids:
                    if not self._chance(0.2):  # a crash
                        self._finish(call_id, "cancelled")
        return action is not None

    def _tree(self):
        return self.rng.choice(["a" * 40, "a" * 40, None])

    def _text(self):
        return self.rng.choice(["Yes.", "é\u2028", "long " * 200, " ", ""])

    def _interfere(self):
        """What may happen between any two commits."""
        if self._chance(0.05):
            self.now += self.rng.choice([1, 20, 100_000])
            self.commit(*actions.timeout_events(self.state, self.now))
        if self._chance(0.1):
            self._command()

    def _command(self):
        rng, state = self.rng, self.state
        try:
            match rng.choice(["send"] * 4 + ["answer"] * 4 + ["stop", "withdraw", "compact", "undo", "undo", "set"]):
                case "send":
                    origin, images = rng.choice(["user", "user", "job"]), rng.choice([(), (), (PICTURE,)])
                    limits = rng.choice(LIMITS) if origin == "user" else None
                    fields = {"images": images, "steer": rng.random() < 0.5, "origin": origin, "limits": limits}
                    self.commit(*commands.send(state, Message(id=next(self._ids), text=self._text(), **fields)))
                case "answer" if state.interactions:
                    self._answer()
                case "stop":
                    self.commit(*commands.stop(state, None, withdraw_queued=rng.random() < 0.5))
                case "withdraw":
                    self.commit(*commands.withdraw(state, rng.choice([*state.queue, "none"])))
                case "compact":
                    self.commit(*commands.compact(state, next(self._ids)))
                case "undo":
                    is_redo = bool(state.redoable) and rng.random() < 0.5
                    marks = commands.turns_to_undo(state, rng.randint(1, 2), is_redo=is_redo)
                    self.commit(*(ev.TurnUndone(turn_id=mark.turn_id, is_redo=is_redo) for mark in marks))
                case "set":
                    settings = Settings(model=rng.choice(MODELS), mode=rng.choice(["ask", "auto"]))
                    self.commit(*commands.configure(state, settings))
        except MoorageError:
            pass  # it was refused, and so adds nothing

    def _answer(self):
        key = self.rng.choice(list(self.state.interactions))
        self.commit(*commands.answer(self.state, key, Answer(allow=self.rng.random() < 0.7)))

    def _request(self, turn, kind):
        """The request's end, yet to be committed. None if it was cut off or has failed."""
        ids = {"turn_id": turn.id, "request_id": next(self._ids)}
        model = turn.fallback or self.state.settings.model
        self.commit(ev.ModelRequested(**ids, model=model, provider="local", kind=kind, sha256="", size=0))
        self._interfere()
        if turn.ending and kind == "main" and self._chance(0.5):
            kept = ev.AssistantMessage(**ids, model=model, text="So far", finish="stopped")
            notice = ev.HostNotice(turn_id=turn.id, topic="stopped", text="It was stopped.")
            self.commit(kept, ev.ModelFinished(**ids, status="aborted"), notice)
        elif self._chance(0.2):
            error = Failure(code=self.rng.choice(FAILURES), message="It failed.")
            retry_at = self.rng.choice([None, self.now, self.now + 5, self.now + 5, self.now + 100])
            fallback = MODELS[1] if retry_at == self.now and not turn.fallback else None
            self.commit(ev.ModelFinished(**ids, status="failed", error=error, retry_at=retry_at, fallback=fallback))
        elif not self._chance(0.1):  # a crash
            cost = None if self._chance(0.1) else 0.01
            return ev.ModelFinished(**ids, status="ok", usage=Usage(input=10, output=1), cost=cost)
        return None

    def _ask(self, turn):
        rng, state = self.rng, self.state
        self.commit(*refresh_context(state, [rng.choice(["One."] * 9 + ["Two."])], (), self.now))
        is_due = turn.kind == "compact" or OVERFLOW in turn.failures or self._chance(0.1)
        everything = turn.kind == "compact"
        if is_due and not turn.is_compacted:
            planned = compaction.plan(state.history, rng.choice([200, 2000]), turn.id, everything=everything)
            if planned:
                return self._compact(turn, planned)
        model = turn.fallback or state.settings.model
        if finished := self._request(turn, "main"):
            ids = {"turn_id": turn.id, "request_id": finished.request_id}
            self.commit(finished, ev.AssistantMessage(**ids, model=model, **self._reply()))
        return None

    def _compact(self, turn, planned):
        if not planned.old:
            self.commit(planned.event)
        elif finished := self._request(turn, "history_compact"):
            self.commit(finished, compaction.conclude(planned, self.state.history, self.rng.choice(["Notes.", None])))

    def _reply(self):
        """A model that repeats itself, or is always cut off, never stops by itself."""
        rng = self.rng
        if self._habit == "repeats":
            return {"text": "", "calls": (ToolCall(id=next(self._ids), name="Read", arguments="{}"),)}
        if self._habit == "is cut":
            return {"text": self._text(), "finish": "length"}
        calls = []
        for _ in range(rng.choice([0, 0, 1, 3])):
            given = rng.choice(["call_0", "call_1", None])
            is_taken = given in self.state.provider_call_ids or any(given == call.provider_id for call in calls)
            name = rng.choice(["Read", "Read", "Bash", "Bash", "no such.tool", ""])
            arguments = rng.choice(["{}", '{"a": "\\ud800"}', '{"cut', "[]"])
            provider_id = None if is_taken else given
            calls.append(ToolCall(id=next(self._ids), name=name, arguments=arguments, provider_id=provider_id))
        finish = rng.choice(["stop"] * 4 + ["length"] + ([] if calls else ["filtered"]))
        return {"text": self._text(), "calls": tuple(calls), "finish": finish}

    def _run_call(self, turn, opened):
        call = opened.call
        if opened.dispatch:  # an earlier host began it
            return self._finish(call.id, "ok" if call.name == "Read" else self.rng.choice(["ok", "unknown"]))
        if turn.ending:
            return None
        if call.name not in ("Read", "Bash") or (opened.answer and not opened.answer.allow):
            return self._finish(call.id, "denied" if opened.answer else "error")
        if call.name == "Bash" and self.state.settings.mode == "ask" and not opened.answer:
            about = {"turn_id": turn.id, "call_id": call.id, "kind": "approval", "title": "Run it?"}
            return self.commit(
                ev.InteractionOpened(interaction=Interaction(id=next(self._ids), session_id="s", **about))
            )
        if call.name == "Bash" and not turn.before:
            self.commit(ev.CheckpointTaken(turn_id=turn.id, when="before", tree=self._tree()))
        self.commit(ev.ToolDispatched(turn_id=turn.id, call_id=call.id, name=call.name, title="", intent={"a": [1]}))
        self.effects[call.id] += 1
        self._interfere()
        is_cut_off = self._chance(0.7 if turn.ending else 0.15)
        return None if is_cut_off else self._finish(call.id, "ok")

    def _finish(self, call_id, status):
        turn, is_same = self.state.turn, self._habit == "repeats"
        result = {"text": "Same."} if is_same else {"text": self._text(), "images": self.rng.choice([(), (PICTURE,)])}
        name = turn.calls[call_id].call.name
        self.commit(ev.ToolFinished(turn_id=turn.id, call_id=call_id, name=name, status=status, **result))
