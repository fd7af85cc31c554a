"""Makes docs/overview.png: the real web app, on a few small projects with a scripted model.

Run it as `python -m scripts.web_screenshots`. Given a folder, it also saves every screen there, at both sizes and in
both themes. It needs Chromium, and looks best with the fonts Inter and JetBrains Mono.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from moorage.testing import ScriptedModel
from tests.frontends.gateway.site import Gateway
from tests.frontends.gateway.web.browser import SIZES, Device, chromium
from tests.frontends.gateway.web.scene import Scene, tour
from tests.rig import BIN, Rig, shut_down


def save_every_screen(browser, scene, gateway, folder):
    for size in reversed(SIZES):
        device = Device(browser, size)
        page = device.pair(scene.rig, gateway)
        for name in tour(page, scene):
            for theme in ("light", "dark"):
                page.emulate_media(color_scheme=theme)
                page.screenshot(path=folder / f"{size}-{theme}-{name}.png")
        assert not device.faults, device.faults


def save_overview(browser, scene, gateway):
    page = Device(browser, "desktop", device_scale_factor=1.5, viewport={"width": 1440, "height": 960}).pair(
        scene.rig, gateway
    )
    next(tour(page, scene))
    page.locator(".brand small, .path").evaluate_all("names => names.forEach(name => name.textContent = '')")
    page.screenshot(path=Path(__file__).parent.parent / "docs/overview.png")
    page.context.close()


def main():
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        os.environ.clear()
        os.environ.update(HOME=str(home), LANG="C.UTF-8", PATH=f"{BIN}:/usr/local/bin:/usr/bin:/bin")
        (home / "code").mkdir()
        rig = Rig(home / ".moorage", home / "code/tides", stack.enter_context(ScriptedModel()))
        stack.callback(shut_down, rig.root)
        scene = Scene(stack.enter_context(contextlib.closing(rig)))
        gateway = stack.enter_context(contextlib.closing(Gateway(rig.root.path, cwd=home)))
        browser = stack.enter_context(chromium())
        save_overview(browser, scene, gateway)
        if len(sys.argv) > 1:
            save_every_screen(browser, scene, gateway, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
