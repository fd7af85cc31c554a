import asyncio
import re
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage import protocol as p
from moorage.host.dispatch import Dispatcher
from moorage.root import Root
from moorage.runtime.clock import Clock
from moorage.runtime.pairing import ALPHABET, CHECK_LETTERS
from tests.frontends.gateway.site import paired, socketless_host
from tests.rig import files_holding, refusal


def test_a_code_comes_with_a_link_and_a_qr_code_and_gives_auto_access(rig, gateway):
    printed = rig.cli("pair").stdout
    code = re.search(r"Code: (\S+)", printed)[1]
    assert f"Link: {gateway.url}/#pair={code}" in printed and "█▀▀▀▀▀█" in printed
    assert "pair with --access full" in printed and "--access" not in rig.cli("pair", "--access", "full").stdout
    assert len(ALPHABET) ** (len(code.replace("-", "")) - CHECK_LETTERS) >= 2**60
    made = gateway.request("POST", "/pair", {"code": code, "label": "A\nphone"}).json
    assert (made["pairing"]["access"], made["pairing"]["label"]) == ("auto", "A phone")
    assert made["pairing"] in rig.json("pair", "list")
    assert gateway.request("GET", "/pairing", token=made["token"]).json["pairing"] == made["pairing"]


def test_a_code_works_once_however_many_race_for_it(rig, gateway):
    code = rig.json("pair", "--access", "Read_Only")["code"]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: gateway.request("POST", "/pair", {"code": code}), range(4)))
    assert sorted(answer.status for answer in answers) == [200, 401, 401, 401]
    assert next(answer for answer in answers if answer.status == 200).json["pairing"]["access"] == "read-only"


def test_a_code_may_be_typed_loosely_and_its_spending_retried(rig):
    code = rig.client.call(p.PairingBegin()).code
    typed = f" {code.lower().replace('-', ' ').replace('0', 'o').replace('1', 'l')}\r\n"
    finish = p.PairingFinish(code=typed, token="t" * 32, label="")
    assert rig.client.call(finish) == rig.client.call(finish)


def test_neither_a_code_nor_a_token_is_written_anywhere(rig, gateway):
    spent, unspent = (rig.client.call(p.PairingBegin()).code for _ in range(2))
    token = gateway.request("POST", "/pair", {"code": spent}).json["token"]
    for secret in (token, spent, unspent, unspent.replace("-", "")):
        assert files_holding(rig.root.path, secret) == []
    assert stat.S_IMODE((rig.root.secrets / "pairings.json").stat().st_mode) == 0o600


def test_signing_out_revokes_only_ones_own_pairing(rig, gateway):
    leaving, staying = paired(rig)[0], paired(rig)[0]
    assert gateway.request("DELETE", "/pairing", token=leaving).status == 200
    assert [gateway.request("GET", "/pairing", token=token).status for token in (leaving, staying)] == [401, 200]


def test_revoking_all_ends_unspent_codes_too(rig):
    token, code = paired(rig)[0], rig.client.call(p.PairingBegin()).code
    assert rig.cli("pair", "revoke").returncode == 2
    revoked = rig.cli("pair", "revoke", "--all")
    assert revoked.returncode == 0 and "through those pairings has been stopped" in revoked.stdout
    assert refusal(lambda: rig.client.call(p.PairingCheck(token=token))).code == "unauthorized"
    assert refusal(lambda: rig.client.call(p.PairingFinish(code=code, token="u" * 32, label=""))).code == "invalid_code"


@pytest.mark.e2e
def test_guessing_is_cut_off_and_does_not_spend_the_right_code(own, own_gateway):
    code, token = own.client.call(p.PairingBegin()).code, paired(own)[0]

    def guess(number):
        return own_gateway.request(
            "POST", "/pair", {"code": f"{number:016}"}, X_Forwarded_For=f"192.0.2.{number}"
        ).status

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(guess, range(30))) == [401] * 10 + [429] * 20
    assert own_gateway.request("POST", "/pair", {"code": code}).status == 429
    assert own_gateway.request("GET", "/pairing", token=token).status == 200
    assert own.client.call(p.PairingFinish(code=code, token="t" * 32, label="")).access == "auto"


class SetClock(Clock):
    moment = 1000.0

    def now(self):
        return self.moment


def test_a_code_lasts_five_minutes_and_a_pairing_its_term_across_restarts(tmp_path):
    (root := Root(tmp_path / "root")).create()
    clock = SetClock()

    def at(moment, operation):
        async def in_a_new_host():
            async with socketless_host(root, clock) as engine:
                return await Dispatcher(engine).perform(operation)

        clock.moment = moment
        return asyncio.run(in_a_new_host())

    early, late = (at(1000, p.PairingBegin(seconds=5000)).code for _ in range(2))
    assert at(1299, p.PairingFinish(code=early, token="a" * 32, label="")).expires_at == 6299
    assert refusal(lambda: at(1300, p.PairingFinish(code=late, token="b" * 32, label=""))).code == "invalid_code"
    assert at(6298, p.PairingCheck(token="a" * 32)).access == "auto"
    assert refusal(lambda: at(6299, p.PairingCheck(token="a" * 32))).code == "unauthorized"
