"""Claude on Amazon Bedrock, through InvokeModel. botocore signs the requests and unpacks the streams."""

import asyncio
import base64
import struct
from collections.abc import Mapping
from importlib import import_module
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from moorage import plugin
from moorage.features.clouds.claude import CloudClaude, checked_region, chosen_model, first_set, gateway_token, is_on
from moorage.features.clouds.logins import CloudLogins, require_library
from moorage.providers import wire

FORMAT = "bedrock"
DEFAULT_REGION = "us-east-1"

# An error within a stream has a name in place of a status.
_STATUSES = {"throttlingexception": 429, "validationexception": 400, "accessdeniedexception": 403}


def _address(region: str) -> str:
    return f"https://bedrock-runtime.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def _region_in(environment: Mapping[str, str]) -> str | None:
    return first_set(environment, "AWS_REGION", "AWS_DEFAULT_REGION")


class Bedrock(plugin.Provider, frozen=True):
    settings = ("region", "profile")
    sign_in_advice = "run `aws sso login` or `aws configure`, and check that the account may use this model"
    reads_anthropic_headers = True

    def is_chosen(self, environment: Mapping[str, str]) -> bool:
        return is_on(environment, "CLAUDE_CODE_USE_BEDROCK")

    def model_for(self, environment: Mapping[str, str]) -> str:
        """Prefer the inference profile that keeps requests within the region's part of the world."""
        region = (_region_in(environment) or "").lower()
        area = next((area for area in ("us-gov", "us", "eu") if region.startswith(f"{area}-")), "global")
        return chosen_model(environment, f"{area}.anthropic.")

    def complete(self, endpoint: plugin.Endpoint) -> plugin.Endpoint:
        if endpoint.model_name:
            require_library("bedrock")
        if endpoint.model_name and not ("claude" in endpoint.known_as or endpoint.known_as.startswith("arn:")):
            problem = f"{endpoint.name} is not a Claude model, and the provider bedrock serves no others"
            raise plugin.MoorageError("invalid_config", f"{problem}. If it is one, name it in `same_as`.")
        connection = endpoint.connection
        region = connection.region or (None if connection.profile else _region_in(endpoint.environment))
        return _in_region(endpoint, region) if region else endpoint


def _in_region(endpoint: plugin.Endpoint, written: str) -> plugin.Endpoint:
    region = checked_region(written)
    base_url = _address(region) if endpoint.base_url == PROVIDER.base_url else endpoint.base_url
    return replace(endpoint, base_url=base_url, connection=replace(endpoint.connection, region=region))


PROVIDER = Bedrock(
    id="bedrock",
    label="Amazon Bedrock",
    api=FORMAT,
    base_url=_address(DEFAULT_REGION),
    key_env=("AWS_BEARER_TOKEN_BEDROCK",),
    prices="aws",
    url_env="ANTHROPIC_BEDROCK_BASE_URL",
)


class BedrockFormat(CloudClaude):
    version = "bedrock-2023-05-31"
    left_out = ("model", "stream")

    def __init__(self) -> None:
        self._logins = CloudLogins("bedrock", "run `aws sso login` or `aws configure`, or set AWS_PROFILE")

    def address(self, endpoint: plugin.Endpoint, *, stream: bool) -> str:
        method = "invoke-with-response-stream" if stream else "invoke"
        return wire.join_url(endpoint.base_url, f"model/{quote(endpoint.model_name, safe=':')}/{method}")

    def listing_address(self, endpoint: plugin.Endpoint) -> str:
        control_plane = endpoint.base_url.replace("https://bedrock-runtime.", "https://bedrock.", 1)
        return wire.join_url(control_plane, "inference-profiles?maxResults=1000")

    def listed(self, body: Any) -> list[wire.ListedModel]:
        names = (profile["inferenceProfileId"] for profile in body["inferenceProfileSummaries"])
        return [wire.ListedModel(name) for name in names if "claude" in name]

    def headers(self, endpoint: plugin.Endpoint) -> dict[str, str]:
        return wire.bearer(endpoint)

    async def authorise(self, endpoint: plugin.Endpoint) -> plugin.Endpoint:
        require_library("bedrock")
        await asyncio.to_thread(import_module, "botocore.auth")
        if is_on(endpoint.environment, "CLAUDE_CODE_SKIP_BEDROCK_AUTH"):
            return replace(endpoint, key=gateway_token(endpoint))
        has_key = bool(endpoint.key or "authorization" in endpoint.headers)
        if has_key and endpoint.connection.region:
            return endpoint
        login = await self._logins.get(endpoint, only_settings=has_key)
        region = endpoint.connection.region or login.region or _region_in(endpoint.environment) or DEFAULT_REGION
        keys = {} if has_key else {"key_id": login.key_id, "secret": login.secret, "token": login.session_token}
        return replace(_in_region(endpoint, region), credentials=keys)

    def forget_credentials(self, endpoint: plugin.Endpoint) -> bool:
        self._logins.forget(endpoint)
        return bool(endpoint.credentials)

    async def sign(self, endpoint: plugin.Endpoint, address: str, body: bytes | None) -> dict[str, str]:
        return await asyncio.to_thread(_signature, endpoint, address, body) if endpoint.credentials else {}

    def framing(self, content_type: str) -> wire.Framing:
        return _AwsEventStream() if content_type == "application/vnd.amazon.eventstream" else super().framing("")


def _signature(endpoint: plugin.Endpoint, address: str, body: bytes | None) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    keys = endpoint.credentials
    own = {name: value for name, value in endpoint.headers.items() if name.startswith(("x-amz", "host"))}
    request = AWSRequest("GET" if body is None else "POST", address, data=body, headers=own)
    credentials = Credentials(keys["key_id"], keys["secret"], keys["token"] or None)
    SigV4Auth(credentials, "bedrock", endpoint.connection.region).add_auth(request)
    return dict(request.headers)


class _AwsEventStream(wire.Framing):
    """Each of AWS's binary messages holds one of Anthropic's events in base64, or an error."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[bytes]:
        from botocore.eventstream import ParserError

        self._buffer.add_data(chunk)
        try:
            return [event for message in self._buffer if (event := _unpacked(message.headers, message.payload))]
        except (ParserError, struct.error, ValueError, LookupError, TypeError):
            raise plugin.ProviderError("stream_cut", "a part of the stream was damaged") from None

    def close(self) -> list[bytes]:
        return []


def _unpacked(headers: Mapping[str, str], payload: bytes) -> bytes | None:
    if headers.get(":message-type") == "event":
        return base64.b64decode(msgspec.json.decode(payload)["bytes"]) if headers[":event-type"] == "chunk" else None
    name = headers.get(":exception-type") or headers.get(":error-code", "error")
    details = msgspec.json.decode(payload or b"{}", type=dict[str, Any])
    message = details.get("message") or details.get("Message") or headers.get(":error-message") or name
    error = {"message": message, "code": _STATUSES.get(name.lower(), 500)}
    return msgspec.json.encode({"type": "error", "error": error})
