"""Web Push, against a stand-in push service. Another library decrypts what it is sent, as a browser would."""

import base64
import json
import os

import http_ece
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from moorage import protocol as p
from moorage.features.notify.push import check_endpoint
from tests.features.notify.test_notify import WRITE, hook  # noqa: F401
from tests.frontends.gateway.site import as_caller, paired
from tests.rig import files_holding, refusal, steps, until


class Browser:
    def __init__(self, rig, client, pairing, service):
        self.rig, self.client, self.pairing, self.service = rig, client, pairing, service
        self._key, self._secret = ec.generate_private_key(ec.SECP256R1()), os.urandom(16)

    def subscribe(self, **fields):
        public_key = self._key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        keys = {"p256dh": public_key, "auth": self._secret}
        encoded = {name: base64.urlsafe_b64encode(key).decode().rstrip("=") for name, key in keys.items()}
        self.client.call(p.PushSubscribe(**{"endpoint": self.service.url, **encoded, **fields}))

    def next(self):
        headers, body = self.service.next()
        return headers, json.loads(http_ece.decrypt(body, private_key=self._key, auth_secret=self._secret))


@pytest.fixture
def browser(rig, hook):  # noqa: F811
    rig.configure(f'[push]\nservices = ["{hook.url.rpartition("/")[0]}"]')
    pairing = paired(rig, "read-only")[1]
    with as_caller(rig, "read-only", pairing) as client:
        yield Browser(rig, client, pairing, hook)
    if pairing in rig.client.call(p.PairingList()).pairings:
        rig.client.call(p.PairingRevoke(pairing_id=pairing.id))


def test_a_browser_is_told_by_a_signed_and_encrypted_message(rig, browser):
    browser.subscribe()
    session = rig.start(steps(WRITE, "Done."), "Prüfe 🌊", mode="ask")
    headers, message = browser.next()
    assert (message["sessionId"], message["title"], message["text"]) == (session, "Prüfe 🌊", "Needs an approval")
    assert "private" not in str(message)
    token, key = (part.partition("=")[2] for part in headers["Authorization"].split(", "))
    assert key == browser.client.call(p.PushQuery()).key
    signer = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), base64.urlsafe_b64decode(f"{key}="))
    assert jwt.decode(token, signer, ["ES256"], audience="http://127.0.0.1")["sub"].startswith("mailto:")
    assert int(headers["TTL"]) > 0
    rig.answer(rig.asked())
    assert browser.next()[1]["text"] == "Finished"


def test_a_subscription_ends_when_its_service_drops_it_or_its_pairing_is_revoked(rig, browser):
    browser.subscribe()
    browser.service.statuses.append(410)
    rig.turn(["Done."])
    until(lambda: browser.client.call(p.PushQuery()).endpoint is None, "the subscription to end")
    browser.subscribe()
    assert files_holding(rig.root.secrets, browser.service.url)
    rig.client.call(p.PairingRevoke(pairing_id=browser.pairing.id))
    assert not files_holding(rig.root.secrets, browser.service.url)


def test_bad_keys_an_unlisted_service_and_an_unpaired_caller_are_refused(rig, browser):
    assert refusal(lambda: browser.subscribe(p256dh="AAAA")).code == "invalid_request"
    rig.configure()
    assert "[push]" in refusal(browser.subscribe).message
    assert "paired" in refusal(lambda: rig.client.call(p.PushQuery())).message


def test_only_a_push_services_own_name_passes_the_check():
    """The check reads the text, and connects to nothing."""
    check_endpoint("https://web.push.apple.com/abc", ())
    for name in ("push.apple.com.example", "xpush.apple.com", "a.example#.push.apple.com", "a.example?.push.apple.com"):
        assert refusal(lambda name=name: check_endpoint(f"https://{name}/abc", ())).code == "invalid_request"
    assert refusal(lambda: check_endpoint("http://web.push.apple.com/abc", ())).code == "invalid_request"
    assert refusal(lambda: check_endpoint("https://push.example.example/a", ["https://push.example"]))
