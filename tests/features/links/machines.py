"""Two real machines on one: a laptop, and a box with a gateway. And what may stand at an address in the box's place."""

import contextlib
import http.client
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moorage import protocol as p
from moorage.testing import Call
from tests.rig import PATIENCE, steps

DEAD = "http://127.0.0.1:1"
MACHINES, AGENTS = (Call("load_tools", {"group": group}) for group in ("machines", "agents"))


class Pair:
    def __init__(self, laptop, box, gateway):
        self.laptop, self.box, self.gateway = laptop, box, gateway
        laptop.configure('[gateway]\nlabel = "laptop"')
        self.configure_box()
        self.id = box.client.call(p.MachineQuery()).id

    def configure_box(self, extra=""):
        folders = "" if "folders" in extra else f'folders = ["{self.box.workspace}"]'
        self.box.configure(f'[gateway]\nlabel = "box"\n{folders}\n{extra}')

    def code(self, access="full", **options):
        return self.box.client.call(p.PairingBegin(mode=access, **options)).code

    def link(self, access="full", *, at=None, **options):
        addresses = (at or self.gateway.url,)
        return self.laptop.client.call(p.LinkAdd(addresses=addresses, code=self.code(access, **options)))

    def links(self, rig=None):
        return (rig or self.laptop).client.call(p.LinkList()).links

    def ask(self, *calls, then="Asked.", **options):
        """A turn in which the agent makes these requests for a link. Returns their results."""
        requests = (Call("environment_link", arguments) for arguments in calls)
        self.laptop.turn(steps(MACHINES, *requests, then), **options)
        return [event.text for event in self.laptop.events(p.ToolFinished)[1:]]

    def card(self, **arguments):
        self.ask(arguments)
        return self.laptop.snapshot().interactions[-1]

    def answer(self, card, choice="link", **fields):
        return self.laptop.client.call(p.LinkAnswer(interaction_id=card.id, choice=choice, **fields))

    def start_there(self, script, mode="full", **options):
        """A turn on the box, in its workspace unless another `path` is given."""
        self.box.model.play(script)
        options = {"path": str(self.box.workspace), "cwd": str(self.laptop.workspace), **options}
        session = self.laptop.client.call(p.LinkSessionCreate(machine="box", mode=mode, **options)).id
        self.laptop.sessions.append(session)
        self.laptop.start(session=session)

    def there(self, session=None):
        """The id of the session on the box that this one stands for."""
        return self.laptop.next_event(p.DelegationChanged, session).delegation.session_id

    def sessions_on_box(self):
        return self.box.client.call(p.SessionList(include_children=True, limit=1000)).sessions

    def rewrite(self, part, **fields):
        """Changes each of the laptop's saved links or stops, while its host is down."""
        self.laptop.stop_host()
        file = self.laptop.root.secrets / "links.json"
        kept = json.loads(file.read_text())
        file.write_text(json.dumps(kept | {part: [entry | fields for entry in kept[part]]}))

    def token(self):
        return json.loads((self.laptop.root.secrets / "links.json").read_text())["links"][0]["token"]


class StandIn:
    """A relay to a gateway, which keeps all that passes. `descriptor` replaces the real one, and `reply` all else."""

    def __init__(self, port, *, descriptor=None, reply=None):
        self.heard, self.posts = [], []
        self.is_reached, self.is_open = threading.Event(), threading.Event()
        self.is_open.set()
        self.loses_reply = lambda number: False
        self._port, stand_in = port, self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.respond(*((200, descriptor) if descriptor else stand_in.pass_on("GET", self.path, {}, None)))

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                stand_in.posts.append(({"Authorization": self.headers["Authorization"]}, body))
                stand_in.heard += [str(self.headers).encode(), body]
                number, request = len(stand_in.posts), stand_in.posts[-1]
                answer = (200, reply) if reply else stand_in.pass_on("POST", self.path, *request)
                self.respond(*((502, b"") if stand_in.loses_reply(number) else answer))

            def respond(self, status, body):
                stand_in.heard.append(body)
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def pass_on(self, method, path, headers, body):
        self.is_reached.set()
        self.is_open.wait(PATIENCE)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)) as connection:
            try:
                connection.request(method, path, body, headers)
                return (response := connection.getresponse()).status, response.read()
            except OSError:
                return 502, b""

    def close(self):
        self.is_open.set()
        self._server.shutdown()
        self._server.server_close()


def git(folder, *words):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(
        ["git", *author, *map(str, words)], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def clone_on_both(pair):
    """The same project in both workspaces, by two spellings of one remote. The box sees only its own."""
    laptop, box = pair.laptop, pair.box
    laptop.file("a.txt", "one\n")
    laptop.file("old.txt", "old\n")
    laptop.file(".gitignore", "*.log\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(laptop.workspace, *words)
    git(box.workspace, "clone", laptop.workspace, "code/app")
    git(laptop.workspace, "remote", "add", "origin", "git@example.com:Team/app.git")
    git(box.file("code/app"), "remote", "set-url", "origin", "https://user:word@example.com/team/app")
    pair.configure_box(f'folders = ["{box.workspace}"]')
    return box.file("code/app")
