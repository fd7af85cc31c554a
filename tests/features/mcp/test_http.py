import contextlib
import re
import urllib.request

import pytest

from tests.features.mcp.remote import Remote
from tests.features.mcp.support import Sloppy, calls_are_allowed, docs, load, results, warnings

pytestmark = calls_are_allowed


@pytest.fixture
def remote(rig, tmp_path):
    with contextlib.closing(Remote(tmp_path)) as made:
        rig.configure(f'[mcp.docs]\nurl = "{made.url}"')
        yield made


def log_in(rig):
    child = rig.spawn("mcp", "login", "docs")
    if address := re.search(r"http://\S+(?=\n)", first := child.stderr.readline()):
        urllib.request.urlopen(address[0]).close()
    return first + "".join(child.communicate())


def test_a_call_is_sent_again_only_if_the_server_did_not_take_it(rig, remote):
    results(rig, load(), docs("echo"))
    remote.session, remote.failures = "after a restart", [502, None]  # None drops the connection
    found = results(rig, docs("raw"), docs("where"), docs("echo"), session=rig.sessions[-1])
    assert [result.status for result in found] == ["unknown", "unknown", "ok"]
    assert remote.calls() == ["echo", "raw", "where", "echo"]
    remote.close()
    (gone,) = results(rig, docs("echo"), session=rig.sessions[-1])
    assert gone.status == "error" and "cannot be reached" in gone.text


@pytest.mark.e2e
def test_an_answer_over_the_limit_is_cut_off_on_both_transports(rig, remote):
    for server in (None, Sloppy(rig)):
        if server:
            rig.configure(server.table())
        _, flood, after = results(rig, load(), docs("echo", text="flood"), docs("echo"))
        assert flood.status == "unknown" and "more than 64 MiB" in flood.text and after.status == "ok"


def test_a_key_in_a_header_is_sent_and_a_wrong_key_or_path_is_named(rig, remote):
    remote.token = rig.environment["KEY"] = "right-key"
    rig.configure(
        f'[mcp.docs]\nurl = "{remote.url}"\nheaders.Authorization = "Bearer ${{KEY}}"\n'
        f'[mcp.key]\nurl = "{remote.url}"\nheaders.Authorization = "Bearer wrong"\n'
        f'[mcp.path]\nurl = "{remote.origin}/elsewhere"'
    )
    _, good, key, path = results(rig, load(), docs("echo"), load("key"), load("path"))
    assert good.status == "ok" and "HTTP 401" in key.text and "HTTP 404" in path.text


def test_a_sign_in_is_kept_in_the_vault_refreshed_when_refused_and_revoked(rig, remote):
    remote.token = "not issued yet"
    assert results(rig, load())[0].status == "error" and "moorage mcp login docs" in warnings(rig)[0]
    assert "Signed in to docs" in log_in(rig) and remote.asked["resource"] == remote.url
    assert results(rig, load(), docs("echo"))[1].status == "ok"

    remote.token = "expired"
    assert results(rig, docs("echo"), session=rig.sessions[-1])[0].status == "ok"
    assert remote.grants == ["authorization_code", "refresh_token"] and remote.calls() == ["echo", "echo"]
    assert "refresh-2" in rig.root.vault.read_text()
    assert not any(b"access-" in path.read_bytes() for path in rig.root.logs.iterdir())

    assert rig.cli("mcp", "logout", "docs").returncode == 0
    assert "refresh-2" in remote.revoked and "refresh-2" not in rig.root.vault.read_text()
    assert "moorage mcp login docs" in results(rig, docs("echo"), session=rig.sessions[-1])[0].text


def test_a_server_that_registers_no_clients_takes_one_from_the_settings(rig, remote):
    remote.token, remote.registers = "not issued yet", False
    assert "oauth.client_id" in log_in(rig)
    rig.configure(f'[mcp.docs]\nurl = "{remote.url}"\noauth = {{client_id = "by-hand", scope = "read"}}')
    assert "It has 6 tools" in log_in(rig)
    assert (remote.asked["client_id"], remote.asked["scope"]) == ("by-hand", "read")
    assert rig.cli("mcp", "remove", "docs").returncode == 0 and remote.revoked


def test_a_client_that_was_registered_for_claude_code_comes_back_to_localhost(rig, remote):
    remote.token, remote.registers = "not issued yet", False
    rig.configure(f'[mcp.docs]\nurl = "{remote.url}"\noauth = {{clientId = "by-hand", callbackPort = 0}}')
    assert "It has 6 tools" in log_in(rig)
    assert remote.asked["redirect_uri"].startswith("http://localhost:")
