"""How much the web app loads, how soon sessions and diffs open in it, and how keys fare while ten sessions stream.

Run it as `python -m benchmarks.web`. Times are taken in Chromium, up to the frame that shows the result.
"""

import argparse
import contextlib
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.terminal import ANSWER
from moorage import protocol as p
from moorage.testing import Reply, ScriptedModel
from tests.frontends.gateway.site import Gateway
from tests.frontends.gateway.web.browser import Device, box, chromium, go
from tests.rig import BIN, Rig, bash, is_alive, shut_down, steps, until

STREAMS = 10
CHUNKS_A_SECOND = 50  # of each stream
KEYS = 100

OPEN = """([path, selector, text]) => new Promise(done => {
    const began = performance.now();
    const isThere = () => [...document.querySelectorAll(selector)].some(found => found.textContent.includes(text));
    const look = () => isThere() ? setTimeout(() => done(performance.now() - began)) : requestAnimationFrame(look);
    location.hash = `#/${path}`;
    requestAnimationFrame(look);
})"""
TIME_KEYS = """() => {
    window.delays = [];
    addEventListener("keydown", ({ timeStamp }) =>
        requestAnimationFrame(() => setTimeout(() => delays.push(performance.now() - timeStamp))));
}"""
LOADED_BYTES = """() => performance.getEntriesByType("resource")
    .filter(entry => /\\.(js|css)$/.test(entry.name)).reduce((sum, entry) => sum + entry.encodedBodySize, 0)"""


def first_opening(page, target, before):
    """Milliseconds to open something that this page has not seen."""
    go(page, "")
    before()
    page.reload()
    page.locator(".session-row").first.wait_for()
    page.wait_for_timeout(500)
    return page.evaluate(OPEN, target)


def compare(page, what, small, large, rounds, before=lambda: None):
    times = [[first_opening(page, target, before) for target in (small, large)] for _ in range(rounds)]
    short, long = map(median, zip(*times, strict=True))
    print(f"Opening {what}: {long:.0f} ms, {long / short:.2f}x a small one")


def processor_clock(page):
    """Returns a clock of the page's main thread, in milliseconds. Other work on the machine does not advance it."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def used():
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration") * 1e3

    return used


def switching(page, first, second, rounds):
    used = processor_clock(page)
    for target in (first, second):
        page.evaluate(OPEN, target)
    before = used()
    times = [page.evaluate(OPEN, target) for target in [first, second] * rounds]
    processor = (used() - before) / len(times)
    print(f"Switching between open sessions: {median(times):.0f} ms, with {processor:.0f} ms of processor time")


def conversation(rig, messages):
    """Returns how to open it."""
    session = rig.session()

    def script(_):
        rig.model.requests.clear()  # together they would fill the memory
        return ANSWER.format(n=f"{number} of {session}")

    rig.model.play(script)
    for number in range(1, messages // 2 + 1):
        assert rig.turn(text=f"Do step {number}.", session=session).status == "completed"
    return f"s/{session}", ".markdown h2", f"{messages // 2} of {session}"


def on_new_hosts(rig, page, short, long, rounds):
    def restart_host():
        pid = rig.status().pid
        rig.client.call(p.HostStop())  # the open page starts the next one
        rig.client.close()
        until(lambda: not is_alive(pid), "the host to exit")

    def restart_without_cache():
        restart_host()
        shutil.rmtree(rig.root.log_cache, ignore_errors=True)

    compare(page, "the same, on a host that has not loaded it", short, long, rounds, restart_host)
    compare(page, "the same, with no cache, as after an upgrade", short, long, min(3, rounds), restart_without_cache)
    page.wait_for_timeout(5000)  # the host makes the cache again, which would disturb the next measurement


def diff(rig, files):
    (folder := rig.workspace.with_name(f"diff-{files}")).mkdir()
    write = bash(f"for n in $(seq {files}); do seq -f 'height_%g = rise(hours) + 1' 40 > file_$n.py; done")
    rig.turn(steps(write, "Done."), session=rig.session(cwd=str(folder)))
    return f"s/{rig.sessions[-1]}/changes", ".added", "height_1"


def typing(rig, page):
    is_over = threading.Event()
    used = processor_clock(page)

    def chunks():
        while not is_over.is_set():
            for word in ANSWER.format(n=1).split(" "):
                time.sleep(1 / CHUNKS_A_SECOND)
                yield f"{word} "

    def key_delays():
        page.evaluate("delays = []")
        before, began = used(), time.monotonic()
        box(page).press_sequentially("a" * KEYS, delay=70, timeout=0)
        delays = page.evaluate("delays")
        share = (used() - before) / 1e3 / (time.monotonic() - began)
        slow = quantiles(delays, n=20)[-1]
        return f"median {median(delays):.0f} ms, 95th percentile {slow:.0f} ms, with {share:.0%} of a core"

    page.evaluate(TIME_KEYS)
    print(f"From a key to its frame, with no stream: {key_delays()}")
    rig.model.play(lambda _: Reply(chunks()))
    for _ in range(STREAMS):
        page.evaluate(OPEN, [f"s/{rig.start()}", ".markdown", "Step"])
    print(f"From a key to its frame, while {STREAMS} open sessions stream: {key_delays()}")
    is_over.set()


def measure(rig, gateway, browser, args):
    rig.configure("models.model.context_window = 16000")
    short, long = conversation(rig, 20), conversation(rig, args.messages)
    few, many = diff(rig, 3), diff(rig, args.files)
    page = Device(browser, "desktop", service_workers="block").pair(rig, gateway)
    print(f"Script and style on first load: {page.evaluate(LOADED_BYTES) / 1000:.0f} KB, compressed")
    compare(page, f"a session of {args.messages:,} messages", short, long, args.rounds)

    on_new_hosts(rig, page, short, long, args.rounds)
    compare(page, f"a diff of {args.files} files", few, many, args.rounds)
    switching(page, short, long, args.rounds)
    typing(rig, page)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--files", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        os.environ.clear()
        os.environ.update(HOME=str(home), LANG="C.UTF-8", PATH=f"{BIN}:/usr/local/bin:/usr/bin:/bin")
        rig = Rig(home / "root", home / "project", stack.enter_context(ScriptedModel()))
        stack.callback(shut_down, rig.root)
        stack.enter_context(contextlib.closing(rig))
        gateway = stack.enter_context(contextlib.closing(Gateway(rig.root.path, cwd=rig.workspace)))
        measure(rig, gateway, stack.enter_context(chromium()), args)


if __name__ == "__main__":
    main()
