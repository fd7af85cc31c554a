import contextlib
import json
import socket
import threading

import pytest

from moorage.root import Root
from tests.rig import bind_as

ACCEPTED = {"kind": "accepted", "hostEpoch": "e", "connectionId": "c", "selectedProtocol": 1, "state": "ready"}


class StandIn:
    """A host that says what a test tells it to: another version, or one that is broken."""

    def __init__(self, root):
        self.root = root
        self.greeting = ACCEPTED | {"compatibilityEpoch": 1, "version": "999"}
        self.frames_after = {}
        self.requests = []
        root.create()
        self._listener = socket.socket(socket.AF_UNIX)
        bind_as(self._listener, root, "other")
        self._listener.listen()
        root.registration.write_text(json.dumps({"endpoint": str(root.socket("other"))}))
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with contextlib.suppress(OSError), self._listener:
            while "host.stop" not in self.requests:
                connection = self._listener.accept()[0]
                with connection, connection.makefile("rb") as lines:
                    for line in lines:
                        replies = self._replies(json.loads(line))
                        connection.sendall(b"".join(json.dumps(reply).encode() + b"\n" for reply in replies if reply))
                        if None in replies:
                            break

    def _replies(self, frame):
        if frame.get("kind") == "hello":
            return [self.greeting]
        self.requests.append(name := frame["operation"])
        result = {"pid": 1, "hostEpoch": "e", "state": "ready"}
        if name == "subscription.open":
            key = frame["input"]["sessionId"]
            session = dict.fromkeys(("title", "status", "cwd", "model"), "") | {"id": key, "mode": "ask"}
            session |= {"archived": False, "createdAt": 0, "updatedAt": 0, "lastSeq": 0}
            snapshot = {"session": session, "turn": None, "queue": [], "interactions": []}
            result = {"subscriptionId": key, "hostEpoch": "e", "nextSequence": 1, "snapshot": snapshot}
        response = {"requestId": frame["requestId"], "operation": name, "ok": True, "result": result}
        return [response, *self.frames_after.pop((name, self.requests.count(name)), [])]


@pytest.fixture
def stand_in(own):
    return StandIn(Root(own.root.path))
