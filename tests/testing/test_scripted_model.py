import json
import urllib.error
import urllib.request

import pytest

from moorage.testing import ScriptedModel

USER = {"role": "user", "content": "Hello."}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "Fine."}


def calling(name="Read", arguments="{}"):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def status_of(messages):
    with ScriptedModel(["Fine."]) as model:
        try:
            body = json.dumps({"messages": messages, "stream": True}).encode()
            with urllib.request.urlopen(f"{model.url}/chat/completions", body) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code


BAD = {
    "a call with no result": [USER, calling(), USER],
    "a result with no call": [USER, RESULT],
    "two results": [USER, calling(), RESULT, RESULT],
    "a repeated id": [USER, calling(), RESULT, calling(), RESULT],
    "broken arguments": [USER, calling(arguments='{"a": '), RESULT],
    "an illegal name": [USER, calling(name="a.b"), RESULT],
    "an empty reply": [USER, {"role": "assistant", "content": ""}, USER],
    "an empty result": [USER, calling(), RESULT | {"content": ""}],
    "a lone surrogate": [USER | {"content": "\ud800"}],
    "svg as png": [USER | {"content": [{"text": "x"}, {"image_url": {"url": "data:image/png;base64,PHN2Zz4="}}]}],
}


def test_a_valid_history_is_answered():
    assert status_of([USER, calling(), RESULT]) == 200


@pytest.mark.parametrize("messages", BAD.values(), ids=BAD)
def test_a_history_that_real_providers_refuse_is_refused(messages):
    assert status_of(messages) == 400
