"""Every screen passes axe-core in both themes, fits its screen, and has targets that a finger can hit."""

import json

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from tests.frontends.gateway.web.scene import Scene, tour

pytestmark = pytest.mark.e2e

AXE = """async rules => {
    const found = await axe.run(document, { resultTypes: ["violations"], ...(rules && { runOnly: rules }) });
    return found.violations.flatMap(rule => rule.nodes.map(node => `${rule.id}: ${node.html.slice(0, 160)}`));
}"""
# A link within a sentence is as high as its text. A switch is pressed by its label.
SMALL_TARGETS = """() => [...document.querySelectorAll("a, button, input, select, textarea, [role=option]")]
    .filter(target => target.checkVisibility() && !target.matches(".markdown a"))
    .map(target => [target, (target.closest("label") ?? target).getBoundingClientRect()])
    .filter(([, box]) => Math.min(box.width, box.height) < 43.5)
    .map(([target]) => `too small: ${target.outerHTML.slice(0, 160)}`)"""
OVERFLOWS = """() => [document.documentElement, ...document.querySelectorAll("#app, .scrolls")]
    .filter(area => area.scrollWidth > area.clientWidth).map(area => `too wide: ${area.className}`)"""


@pytest.mark.both_sizes
def test_every_screen_is_accessible(own, own_gateway, size, device):
    scene, faults = Scene(own), {}

    def check(page, name):
        found = page.evaluate(AXE, None) + page.evaluate(OVERFLOWS)
        found += page.evaluate(SMALL_TARGETS) if size == "phone" else []
        page.emulate_media(color_scheme="dark")
        found += page.evaluate(AXE, ["color-contrast"])
        page.emulate_media(color_scheme="light")
        faults.update({name: found} if found else {})

    device.context.add_init_script(AXE_SCRIPT)
    page = device.visit(own_gateway.url)
    expect(page.get_by_label("Pairing code")).to_be_visible()
    check(page, "pairing")
    page.evaluate("document.querySelector('#app').append(document.createElement('button'))")
    assert any(fault.startswith("button-name") for fault in page.evaluate(AXE, None))  # the check can fail
    page.close()
    page = device.pair(own, own_gateway)
    for name in tour(page, scene):
        check(page, name)
    assert not faults, json.dumps(faults, indent=1)
