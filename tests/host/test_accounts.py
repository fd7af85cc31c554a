import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import urlopen

import pytest

from moorage import protocol as p
from moorage.testing import Reply, ScriptedModel
from tests.rig import FULL_MODE, refusal, until


def change(rig, revision, *key, value):
    return rig.client.call(p.ConfigMutate(revision=revision, changes=(p.ConfigChange(key=key, value=value),))).revision


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (("effort",), "low"),
        (("connections", "new", "base_url"), "http://127.0.0.1:9"),
        (("connections", "scripted", "models", "m.1", "price"), {"input": 1, "output": 2}),
    ],
    ids=["setting", "connection", "price"],
)
def test_a_write_against_an_old_revision_is_refused(rig, key, value):
    rig.configure("# mine")
    first = rig.client.call(p.ConfigQuery()).revision
    second = change(rig, first, *key, value=value)
    assert rig.client.call(p.ConfigQuery()).revision == second != first
    assert refusal(lambda: change(rig, first, *key, value=None)).code == "stale_revision"
    assert "# mine" in rig.root.config.read_text()
    rig.root.config.write_text(rig.root.config.read_text() + "# by hand\n")
    assert refusal(lambda: change(rig, second, *key, value=None)).code == "stale_revision"


@pytest.mark.settings(FULL_MODE)
def test_a_change_that_would_not_load_is_not_written(rig):
    before, revision = rig.root.config.read_text(), rig.client.call(p.ConfigQuery()).revision
    assert refusal(lambda: change(rig, revision, "mode", value="yolo")).code == "invalid_config"
    assert refusal(lambda: change(rig, revision, "mode", "deeper", value=1)).code == "invalid_request"
    assert rig.root.config.read_text() == before


def test_a_change_finds_a_setting_in_any_spelling_and_a_name_in_its_own_only(rig):
    rig.configure('[connections.a-b]\nbaseUrl = "http://one.invalid"')
    for name in ("a_b", "a-b"):
        change(rig, rig.client.call(p.ConfigQuery()).revision, "connections", name, "base_url", value=f"http://{name}")
    tables = rig.client.call(p.ConfigQuery()).values["connections"]
    assert [tables[name]["base_url"] for name in ("a_b", "a-b")] == ["http://a_b", "http://a-b"]


def test_a_key_to_be_tried_is_not_sent_to_every_connection(rig):
    assert refusal(lambda: rig.client.call(p.ModelList(key="for-one-provider"))).code == "invalid_request"


def test_a_credential_written_against_an_old_revision_is_refused(own):
    def put(key):
        return own.client.call(p.CredentialMutate(revision=revision, connection="scripted", key=key))

    revision = own.client.call(p.ConnectionList()).revision
    put("first")
    assert refusal(lambda: put("second")).code == "stale_revision"
    assert "first" not in repr(own.client.call(p.ConnectionList()))


@pytest.mark.parametrize("vault", ["file", "keyring"])
def test_login_checks_a_key_keeps_it_and_logout_forgets_it(own, tmp_path, vault):
    own.environment |= {"PYTHON_KEYRING_BACKEND": "keyrings.alt.file.PlaintextKeyring", "XDG_DATA_HOME": str(tmp_path)}
    with ScriptedModel(lambda _: "Welcome.", key="right-key") as guarded:
        own.root.config.write_text(f'vault = "{vault}"\n[connections.mine]\nbase_url = "{guarded.url}"\n')
        assert "New sessions use mine/model" in own.cli("login", "Mine", input="\ufeffright-key\r\n").stdout
        wrong = own.cli("login", "mine", input="wrong-key")
        assert wrong.returncode == 1 and "wrong-key" not in wrong.stderr
        assert [own.cli("run", "Hi.", *flags).stdout for flags in ([], ["--ephemeral"])] == ["Welcome.\n"] * 2
        assert ("right-key" in own.root.vault.read_text()) == (vault == "file")
        assert own.root.vault.stat().st_mode & 0o777 == 0o600
        assert "Did you mean mine?" in own.cli("logout", "mien").stderr
        own.cli("logout", "mine")
        assert "moorage login mine" in own.cli("run", "Hi.").stderr


class Authority(ThreadingHTTPServer):
    """An OAuth server whose refresh tokens work once."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), AuthorityHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lifetime, self.issued, self.refreshes, self.polls = 3600, 0, 0, 0
        self.may_refresh = threading.Event()
        self.may_refresh.set()

    def grant(self, form):
        if "grant_type" not in form:
            return {"device_code": "d", "user_code": "ABCD", "verification_uri": self.url, "interval": 0}
        self.polls += "device_code" in form
        if "device_code" in form and self.polls < 2:
            return {"error": "authorization_pending"}
        if "code" in form:
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            if (form["code"], form["client_id"]) != (proof.decode(), "my-client"):
                return {"error": "invalid_grant"}
        if "refresh_token" in form:
            self.refreshes += 1
            self.may_refresh.wait()
            if form["refresh_token"] != f"refresh-{self.issued}":
                return {"error": "invalid_grant"}
            self.lifetime = 3600
        self.issued += 1
        tokens = {f"{kind}_token": f"{kind}-{self.issued}" for kind in ("access", "refresh")}
        return tokens | {"expires_in": self.lifetime}


class AuthorityHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        back = urlencode({"code": query["code_challenge"], "state": query["state"]})
        self.send_response(302)
        self.send_header("Location", f"{query['redirect_uri']}?{back}")
        self.end_headers()

    def do_POST(self):
        answer = self.server.grant(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
        self.send_response(400 if "error" in answer else 200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def authority(own):
    with Authority() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        urls = "\n".join(f'{name}_url = "{server.url}/{name}"' for name in ("authorize", "token", "device"))
        own.configure(f'[connections.scripted.oauth]\nclient_id = "my-client"\n{urls}')
        own.model.play(lambda request: request.headers["authorization"])
        yield server
        server.may_refresh.set()
        server.shutdown()


def test_signing_in_with_a_code_uses_pkce_and_ignores_a_stranger_s_callback(own, authority):
    assert "moorage login scripted" in own.cli("run", "Hi.").stderr
    login = own.spawn("login", "scripted")
    address = login.stderr.readline().split()[-1]
    with pytest.raises(HTTPError, match="400"):
        urlopen(f"{dict(parse_qsl(urlsplit(address).query))['redirect_uri']}?code=x&state=guess")
    urlopen(address).close()
    assert login.wait() == 0
    assert own.turn().answer == "Bearer access-1"


def test_one_refresh_serves_all_waiters_outlives_a_stop_and_is_stored(own, authority):
    begun = own.client.call(p.OAuthBegin(connection="scripted"))
    authority.lifetime = 0
    own.client.call(p.OAuthFinish(flow_id=begun.flow_id))
    authority.may_refresh.clear()
    own.start()
    until(lambda: authority.refreshes)
    assert own.stop().status == "cancelled"
    waiters = [own.start() for _ in range(5)]
    authority.may_refresh.set()
    assert {own.wait(session).answer for session in waiters} == {"Bearer access-2"}
    own.kill_host()
    assert (own.turn().answer, authority.refreshes) == ("Bearer access-2", 1)


def test_a_token_that_is_rejected_early_is_refreshed_once_and_a_spent_one_asks_for_a_login(own, authority):
    assert "enter the code ABCD" in own.cli("login", "scripted", "--device").stderr
    assert own.turn([Reply(status=401), "Fine."]).answer == "Fine."
    assert own.model.requests[-1].headers["authorization"] == "Bearer access-2"
    authority.issued += 1
    assert "moorage login scripted" in own.turn(lambda _: Reply(status=401)).error.message
