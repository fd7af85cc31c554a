"""Claude and Gemini on Google Vertex AI, with the application default credentials that google-auth finds."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from msgspec.structs import replace

from moorage import plugin
from moorage.features.clouds.claude import CloudClaude, checked_region, chosen_model, first_set, gateway_token, is_on
from moorage.features.clouds.logins import CloudLogins, require_library
from moorage.providers import wire
from moorage.providers.gemini import Gemini

CLAUDE_FORMAT = "vertex-anthropic"
GEMINI_FORMAT = "vertex-gemini"

_PROJECT_VARIABLES = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")
_SIGN_IN = "run `gcloud auth application-default login`"
_LOGINS = CloudLogins("vertex", f"{_SIGN_IN}, or set GOOGLE_APPLICATION_CREDENTIALS")


def _address(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com/v1"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com/v1"


def _region_variables(model: str) -> list[str]:
    """Claude Code has a variable for each model, which names the version before or after the model's line."""
    words = re.split(r"[-.]", model.partition("@")[0].upper())
    numbers, lines = [word for word in words[1:] if word.isdigit()], [word for word in words[1:] if not word.isdigit()]
    version = [*numbers, "0"][:2]
    forms = ([*version, *lines], [*lines, *version], [*numbers, *lines], [*lines, *numbers])
    return ["_".join(["VERTEX_REGION", words[0], *form]) for form in forms]


class Vertex(plugin.Provider, frozen=True):
    settings = ("region", "project")
    sign_in_advice = f"{_SIGN_IN}, and check that the project may use this model"
    reads_anthropic_headers = True

    def is_chosen(self, environment: Mapping[str, str]) -> bool:
        return is_on(environment, "CLAUDE_CODE_USE_VERTEX")

    def model_for(self, environment: Mapping[str, str]) -> str:
        return chosen_model(environment)

    def complete(self, endpoint: plugin.Endpoint) -> plugin.Endpoint:
        if endpoint.model_name:
            require_library("vertex")
        connection, environment = endpoint.connection, endpoint.environment
        is_gemini = endpoint.known_as.startswith("gemini")
        if endpoint.model_name and not (is_gemini or endpoint.known_as.startswith("claude")):
            problem = f"{endpoint.name} is neither Claude nor Gemini, and the provider vertex serves no others"
            raise plugin.MoorageError("invalid_config", f"{problem}. If it is one, name it in `same_as`.")
        usual = ["CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"]
        variables = usual[::-1] if is_gemini else [*_region_variables(endpoint.known_as), *usual]
        region = checked_region(connection.region or first_set(environment, *variables) or "global")
        project = connection.project or first_set(environment, *_PROJECT_VARIABLES)
        return replace(
            endpoint,
            api=connection.api or (GEMINI_FORMAT if is_gemini else CLAUDE_FORMAT),
            base_url=_address(region) if endpoint.base_url == self.base_url else endpoint.base_url,
            connection=replace(connection, region=region, project=project),
        )


PROVIDER = Vertex(
    id="vertex",
    label="Google Vertex AI",
    api=CLAUDE_FORMAT,
    base_url=_address("global"),
    prices="google",
    url_env="ANTHROPIC_VERTEX_BASE_URL",
)


class _OnVertex(plugin.WireFormat):
    def listing_address(self, endpoint: plugin.Endpoint) -> str | None:
        return None  # Vertex lists every model that it sells, and not those that a project may use

    def headers(self, endpoint: plugin.Endpoint) -> dict[str, str]:
        quota_project = endpoint.credentials.get("quota_project")
        return wire.bearer(endpoint) | ({"x-goog-user-project": quota_project} if quota_project else {})

    async def authorise(self, endpoint: plugin.Endpoint) -> plugin.Endpoint:
        if is_on(endpoint.environment, "CLAUDE_CODE_SKIP_VERTEX_AUTH"):
            endpoint = replace(endpoint, key=gateway_token(endpoint))
        elif not (endpoint.key or "authorization" in endpoint.headers):
            require_library("vertex")
            login = await _LOGINS.get(endpoint)
            project = endpoint.connection.project or login.project or login.quota_project
            found = {"token": login.secret, "quota_project": login.quota_project or ""}
            connection = replace(endpoint.connection, project=project)
            endpoint = replace(endpoint, key=login.secret, credentials=found, connection=connection)
        if not endpoint.connection.project:
            fix = f"Set {_PROJECT_VARIABLES[0]}, or `project` in [connections.{endpoint.connection_name}]."
            raise plugin.MoorageError("invalid_config", f"No Google Cloud project is named. {fix}")
        return endpoint

    def forget_credentials(self, endpoint: plugin.Endpoint) -> bool:
        _LOGINS.forget(endpoint)
        return bool(endpoint.credentials)


def _model_address(endpoint: plugin.Endpoint, publisher: str, method: str) -> str:
    project, model = quote(endpoint.connection.project or "", safe=":"), quote(endpoint.model_name, safe="@")
    path = f"projects/{project}/locations/{endpoint.connection.region}/publishers/{publisher}/models/{model}:{method}"
    return wire.join_url(endpoint.base_url, path)


class VertexClaudeFormat(_OnVertex, CloudClaude):
    version = "vertex-2023-10-16"
    left_out = ("model",)

    def address(self, endpoint: plugin.Endpoint, *, stream: bool) -> str:
        return _model_address(endpoint, "anthropic", "streamRawPredict" if stream else "rawPredict")


class VertexGeminiFormat(_OnVertex, Gemini):
    sends_call_ids = False

    def address(self, endpoint: plugin.Endpoint, *, stream: bool) -> str:
        return _model_address(endpoint, "google", "streamGenerateContent?alt=sse" if stream else "generateContent")
