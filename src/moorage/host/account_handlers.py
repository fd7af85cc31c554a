"""The operations on settings, credentials and models."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from moorage.config.connections import Connections
from moorage.config.editing import apply_changes, revision_of
from moorage.config.endpoint import Endpoint
from moorage.config.loader import parse_config, read_bytes
from moorage.config.providers import PROVIDERS
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.host.core import HostCore
from moorage.protocol import accounts as op
from moorage.providers.errors import ProviderError
from moorage.providers.oauth import OAuthClient
from moorage.providers.prices import price_of
from moorage.providers.retries import describe_error
from moorage.runtime.credentials import credential_of
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.store.database import StoreError
from moorage.store.disk import replace_file
from moorage.store.vault import Credential

MAX_OPEN_SIGN_INS = 16
SIGN_IN_SECONDS = 1800


@handles(op.ConfigQuery)
async def query_config(core: HostCore, _: op.ConfigQuery) -> op.ConfigInfo:
    path = core.services.root.config
    data = await asyncio.to_thread(read_bytes, path)
    values = msgspec.to_builtins(parse_config(data, path))
    return op.ConfigInfo(path=str(path), revision=revision_of(data), values=values)


@handles(op.ConfigMutate)
async def mutate_config(core: HostCore, request: op.ConfigMutate, idempotency: IdempotencyKey) -> op.Revision:
    path = core.services.root.config

    def write() -> str:
        content = apply_changes(path, request.revision, [(change.key, change.value) for change in request.changes])
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path.resolve(), content)  # a link into the user's dotfiles stays a link
        except OSError as error:
            raise StoreError(path, error) from None
        return revision_of(content)

    async with core.config_lock:
        return await core.services.acknowledge(idempotency, op.Revision(revision=await asyncio.to_thread(write)))


@handles(op.ConnectionList)
async def query_connections(core: HostCore, request: op.ConnectionList) -> op.ConnectionsInfo:
    connections = await core.services.connections(request.environment)
    contents = await asyncio.to_thread(core.services.credentials.vault.read)
    usable = connections.usable()
    rows: dict[str, op.ConnectionInfo] = {}
    for name in [*usable, *PROVIDERS]:
        try:
            endpoint = connections.connection(name)
        except MoorageError:
            if name not in PROVIDERS:
                raise
            provider = PROVIDERS[name]
            row = op.ConnectionInfo(name=name, label=provider.label, api=provider.api, needs_key=True)
        else:
            is_stored = endpoint.connection_name in contents.entries
            row = _describe_connection(endpoint, is_usable=name in usable, is_stored=is_stored)
        rows.setdefault(row.name, row)  # a provider's name may lead to a table that is listed already
    return op.ConnectionsInfo(revision=str(contents.revision), connections=tuple(rows.values()))


def _describe_connection(endpoint: Endpoint, *, is_usable: bool, is_stored: bool) -> op.ConnectionInfo:
    oauth, provider = endpoint.connection.oauth, endpoint.provider
    flows = (("code", oauth and oauth.authorize_url), ("device", oauth and oauth.device_url))
    return op.ConnectionInfo(
        name=endpoint.connection_name,
        label=provider.label if provider else endpoint.connection_name,
        api=endpoint.api,
        base_url=endpoint.base_url,
        is_usable=is_usable,
        needs_key=bool(endpoint.key_env or (provider and provider.prices)) and not endpoint.sign_in_advice,
        key_source=endpoint.key_env if endpoint.key else "vault" if is_stored else None,
        default_model=provider.model_for(endpoint.environment) if provider else None,
        oauth_flows=tuple(name for name, address in flows if address),
        redirect_port=oauth.redirect_port if oauth else 0,
    )


@handles(op.CredentialMutate)
async def mutate_credential(core: HostCore, request: op.CredentialMutate, idempotency: IdempotencyKey) -> op.Revision:
    name, credential = request.connection, None
    if request.key is not None:
        name = (await core.services.connections(request.environment)).connection(name).connection_name
        credential = Credential("key", _valid_key(request.key))
    revision = int(request.revision) if request.revision.isdecimal() else -1
    return await core.services.acknowledge(
        idempotency, op.Revision(revision=await _store_credential(core, name, credential, revision))
    )


@handles(op.OAuthBegin)
async def begin_sign_in(core: HostCore, request: op.OAuthBegin) -> op.SignIn:
    endpoint = (await core.services.connections(request.environment)).connection(request.connection)
    client = OAuthClient(core.services.transport, endpoint)
    with _provider_errors(endpoint):
        flow = client.begin_with_code(request.redirect_uri) if request.redirect_uri else await client.begin_on_device()
    core.sign_ins[flow_id := new_id()] = (endpoint, flow)
    if len(core.sign_ins) > MAX_OPEN_SIGN_INS:
        del core.sign_ins[next(iter(core.sign_ins))]
    return op.SignIn(flow_id=flow_id, url=flow.url, user_code=flow.user_code)


@handles(op.OAuthFinish)
async def finish_sign_in(core: HostCore, request: op.OAuthFinish) -> op.Revision:
    if request.flow_id not in core.sign_ins:
        raise MoorageError("not_found", "That sign-in is no longer open. Run `moorage login` again.")
    endpoint, flow = core.sign_ins[request.flow_id]
    if not secrets.compare_digest(flow.state.encode(), request.state.encode()):
        raise MoorageError("invalid_request", "That code belongs to another sign-in.")
    del core.sign_ins[request.flow_id]
    try:
        with _provider_errors(endpoint):
            finishing = OAuthClient(core.services.transport, endpoint).finish(flow, request.code)
            tokens = await asyncio.wait_for(finishing, SIGN_IN_SECONDS)
    except TimeoutError:
        raise MoorageError("unauthorized", "The sign-in was not completed in time.") from None
    return op.Revision(revision=await _store_credential(core, endpoint.connection_name, credential_of(tokens), None))


@handles(op.ModelList)
async def list_models(core: HostCore, request: op.ModelList) -> op.Models:
    if request.key is not None and not request.connection:  # it would be sent to every provider
        raise MoorageError("invalid_request", "A key is tried on one connection. Name it in `connection`.")
    connections = await core.services.connections(request.environment)
    names = [request.connection] if request.connection else connections.usable()
    key = None if request.key is None else _valid_key(request.key)
    found = await asyncio.gather(*(_models_of(core, connections, name, key) for name in names), return_exceptions=True)
    models: list[op.ModelInfo] = []
    problems = []
    for name, outcome in zip(names, found, strict=True):
        if isinstance(outcome, MoorageError):
            problems.append(op.ConnectionProblem(connection=name, code=outcome.code, message=outcome.message))
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            models += outcome
    return op.Models(models=tuple(models), problems=tuple(problems))


async def _models_of(core: HostCore, connections: Connections, name: str, key: str | None) -> list[op.ModelInfo]:
    services, endpoint = core.services, connections.connection(name)
    with _provider_errors(endpoint):
        endpoint = await services.credentials.authorise(replace(endpoint, key=key or endpoint.key))
    with _provider_errors(endpoint):  # with the new endpoint, so that an error masks its key
        served = {model.id: model.window for model in await services.transport.list_models(endpoint)}
    endpoints = [connections.connection(name, model) for model in sorted({*served, *endpoint.connection.models})]
    only = next(iter(served.values())) if len(served) == 1 else None  # such a server answers to any name
    await services.catalog.note_windows([(e, window) for e in endpoints if (window := served.get(e.model_name, only))])
    rows = []
    for model, facts in zip(endpoints, await services.catalog.facts_for(endpoints), strict=True):
        price = price_of(model, facts, 0, services.clock.now())
        rates = {"input_price": price.input, "output_price": price.output} if price else {}
        is_served = model.model_name in served
        rows.append(op.ModelInfo(id=model.name, context_window=facts.window, is_served=is_served, **rates))
    return rows


@contextlib.contextmanager
def _provider_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        failure = describe_error(error, endpoint)
        raise MoorageError(failure.code, failure.message) from None


def _valid_key(key: str) -> str:
    if not (key := key.strip()) or not (key.isascii() and key.isprintable()):
        raise MoorageError("invalid_request", "That is not a key: it is empty, or has characters that no key has.")
    return key


async def _store_credential(core: HostCore, name: str, credential: Credential | None, revision: int | None) -> str:
    in_keyring = (await core.services.config()).vault == "keyring"
    vault = core.services.credentials.vault
    return str(await asyncio.to_thread(vault.put, name, credential, revision=revision, in_keyring=in_keyring))
