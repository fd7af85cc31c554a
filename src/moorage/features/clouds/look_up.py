"""Asks a cloud's own library for the user's credentials, and prints them as the JSON of a `CloudLogin`.

python -m moorage.features.clouds.look_up bedrock|vertex [settings]
"""

import json
import os
import sys
from datetime import UTC
from typing import Any

SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def aws(*, only_settings: bool) -> dict[str, Any]:
    import botocore.exceptions
    import botocore.session

    session = botocore.session.Session(profile=os.environ.get("MOORAGE_CLOUD_PROFILE"))
    found = {"region": session.get_config_variable("region")}
    if only_settings:
        return found
    try:
        if (credentials := session.get_credentials()) is None:
            return {"problem": "no AWS credentials were found"}
        frozen = credentials.get_frozen_credentials()
    except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
        return {"problem": type(error).__name__, "is_unreachable": True}
    expiry = getattr(credentials, "_expiry_time", None)  # botocore has no public name for it
    keys = {"key_id": frozen.access_key, "secret": frozen.secret_key, "session_token": frozen.token or ""}
    return found | keys | {"expires_at": expiry.timestamp() if expiry else None}


def google() -> dict[str, Any]:
    import google.auth
    import google.auth.exceptions
    from google.auth.transport.requests import Request

    try:
        credentials, project = google.auth.default(scopes=[SCOPE])
        credentials.refresh(Request())  # type: ignore[no-untyped-call]
    except google.auth.exceptions.GoogleAuthError as error:
        is_passing = isinstance(error, google.auth.exceptions.TransportError) or error.retryable
        return {"problem": str(error.args[0] if error.args else type(error).__name__), "is_unreachable": is_passing}
    expires_at = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else None
    projects = {"project": project, "quota_project": credentials.quota_project_id}
    return {"secret": credentials.token, "expires_at": expires_at, **projects}


if __name__ == "__main__":
    try:
        login = aws(only_settings="settings" in sys.argv) if sys.argv[1] == "bedrock" else google()
    except Exception as error:
        login = {"problem": str(error) or type(error).__name__}
    print(f"\n{json.dumps(login)}")
