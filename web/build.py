"""Bundles the web app into the package. Hatch runs it as a build hook, and `make web` as a script.

The bundle records a digest of its sources, so a current one is never built again. An sdist carries its bundle.
"""

import gzip
import hashlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

WEB = Path(__file__).parent
BUNDLE = WEB.parent / "src/moorage/frontends/gateway/web"
ENTRY_POINTS = ("src/main.tsx", "src/worker.ts", "src/style.css")
GENERATED_TYPES = "protocol.ts"  # the bundler erases types, so the bundle does not depend on them


def source_digest() -> str:
    files = [WEB / "build.py", WEB / "deno.json", WEB / "deno.lock", *WEB.glob("public/*"), *WEB.glob("src/**/*.*")]
    digest = hashlib.sha256()
    for file in sorted(files):
        if file.name != GENERATED_TYPES:
            digest.update(file.relative_to(WEB).as_posix().encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()[:16]


def is_current() -> bool:
    stamp = BUNDLE / "version"
    return stamp.exists() and stamp.read_text() == source_digest()


def build() -> None:
    if is_current():
        return
    version = source_digest()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "web")
        shutil.copytree(WEB / "public", folder)
        _bundle(folder)
        _fill_in(folder, version)
        for file in [*folder.glob("*.js"), *folder.glob("*.css")]:
            file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))
        shutil.rmtree(BUNDLE, ignore_errors=True)
        shutil.copytree(folder, BUNDLE)
    (BUNDLE / "version").write_text(version)


def _bundle(folder: Path) -> None:
    # The package's own `find_deno_bin` misses the program in the environment that pip builds in.
    deno = next(file.locate() for file in importlib.metadata.files("deno") or () if file.stem == "deno")
    options = ["--quiet", "--frozen-lockfile", "--platform=browser", "--minify", "--code-splitting"]
    command = [str(deno), "bundle", *options, f"--outdir={folder}", *ENTRY_POINTS]
    environment = {**os.environ, "DENO_NO_UPDATE_CHECK": "1", "DENO_NO_PACKAGE_JSON": "1"}
    if subprocess.run(command, cwd=WEB, env=environment, check=False).returncode:
        raise SystemExit(
            "The web app could not be bundled: see Deno's error above. The first build downloads its libraries from "
            "npm's registry, or from the mirror that NPM_CONFIG_REGISTRY names."
        )


def _fill_in(folder: Path, version: str) -> None:
    """Tells the service worker what to keep. A new version changes its bytes, which makes browsers replace it."""
    paths = sorted(f"/static/{file.name}" for file in folder.iterdir() if file.name not in ("index.html", "worker.js"))
    worker = folder / "worker.js"
    worker.write_text(f"const BUILD = {json.dumps({'version': version, 'paths': paths})};\n{worker.read_text()}")


class WebAppHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build()


if __name__ == "__main__":
    build()
