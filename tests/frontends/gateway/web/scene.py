"""A morning's work on three projects, and a tour of every screen that shows it. The model is scripted."""

import re
import subprocess
import threading
from functools import cached_property

from playwright.sync_api import expect

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.landing.project import Project
from tests.frontends.gateway.web.browser import box, button, go, open_tab, press, send
from tests.pictures import picture
from tests.rig import bash, steps, until

TIDES = '''"""Tide heights between low and high water."""

TWELFTHS = (1, 2, 3, 3, 2, 1)


def height(low, high, hours):
    """The water's height, by the rule of twelfths."""
    risen = sum(TWELFTHS[: hours + 1])
    return low + (high - low) * risen / 12
'''
TEST = """from tides.height import height


def test_half_tide():
    assert height(0, 6, 3) == 3
"""
ANSWER = """`height` counted **one hour too many**, so half tide came out at 4.5 m. The slice now ends an hour sooner:

```python
risen = sum(TWELFTHS[:hours])  # hours that have passed
```

| Hours | Before | Now |
|---|--:|--:|
| 0 | 0.5 | 0.0 |
| 3 | 4.5 | 3.0 |

I added a test for half tide, and removed the unused `legacy.py`."""
SERVER = "python3 -u -c \"import time; print('\\033[32mready\\033[0m on http://localhost:5173/'); time.sleep(3600)\""


def tasks(*subjects):
    return [Call("task_create", {"subject": subject}) for subject in subjects]


def edit(path, old, new):
    return Call("Edit", {"path": path, "old_string": old, "new_string": new})


def commit_all(folder):
    script = "git init -qb main; git add .; git -c user.name=Ada -c user.email=ada@example.com commit -qm Start"
    subprocess.run(script, shell=True, cwd=folder, check=True)


class Scene:
    """The rig's workspace is the first project. `ids` has the sessions by a short name."""

    def __init__(self, rig):
        self.rig, self.ids, self._scripts = rig, {}, {}
        self.hold = threading.Event()
        rig.configure(
            "models.model = { context_window = 64000, price = { input = 3, output = 15, cache_read = 0.3 } }\n"
            '[permissions]\ndeny = ["Bash(git push *)"]\n[mcp.time]\ncommand = "uvx"\nargs = ["mcp-server-time"]'
        )
        rig.root.config.write_text(rig.root.config.read_text().removeprefix('mode = "full"'))
        rig.model.play(self._reply)
        rig.file("tides/height.py", TIDES)
        rig.file("tides/legacy.py", "FEET = 0.3048\n")
        rig.file("NOTES.txt", "Heights are in metres.\n")
        self.project = Project(rig)
        self._spare_worktree = rig.client.call(p.WorktreeCreate(cwd=str(rig.workspace))).cwd
        self._finished_work(rig.workspace)
        self._open_work(self._project("storefront"), self._project("billing-api"))

    @cached_property
    def landed(self):
        """A session with a goal and a pull request. It is archived, to keep it off the overview."""
        rig, fix = self.rig, edit("NOTES.txt", "metres", "metres above chart datum")
        steps_taken = (Call("Read", {"path": "NOTES.txt"}), fix, "The notes now name the datum.")
        self._scripts["Name the datum"] = steps(*steps_taken)
        session_id = rig.session(cwd=self._spare_worktree)
        rig.client.call(p.GoalSet(session_id=session_id, condition="Name the datum", check="grep -q datum NOTES.txt"))
        rig.idle()
        checks = (("lint", "COMPLETED", "SUCCESS"), ("tests", "COMPLETED", "FAILURE"), ("docs", "IN_PROGRESS", ""))
        rig.client.call(p.PullRequestOpen(session_id=session_id, message="Name the datum", environment=rig.environment))
        rollup = [{"__typename": "CheckRun", "name": n, "status": s, "conclusion": c} for n, s, c in checks]
        self.project.change_forge({"statusCheckRollup": rollup})
        rig.client.call(p.SessionArchive(session_id=session_id, archived=True))
        return session_id

    def _project(self, name):
        (folder := self.rig.workspace.with_name(name)).mkdir()
        (folder / "config.py").write_text("TIMEOUT = 5\nRETRIES = 0\n")
        (folder / "profile.sh").write_text("sleep 600\n")
        (folder / "profile.sh").chmod(0o755)
        commit_all(folder)
        return folder

    def _reply(self, request):
        found = (script for prompt, script in self._scripts.items() if prompt in request.prompts[0])
        return next(found, lambda _: "Count only the hours that have passed")(request)

    def _start(self, name, folder, prompt, *replies, mode=None, in_worktree=False):
        self._scripts[prompt] = steps(*replies)
        if in_worktree:
            folder = self.rig.client.call(p.WorktreeCreate(cwd=str(folder))).cwd
        self.ids[name] = self.rig.start(text=prompt, session=self.rig.session(cwd=str(folder), mode=mode))
        return self.ids[name]

    def _finished_work(self, folder):
        rig = self.rig
        rig.wait(
            self._start("done", folder, "Explain how the harmonic constants are loaded", "They come from a table.")
        )
        rig.client.call(p.SessionMarkRead(session_id=self.ids["done"]))
        rig.wait(
            self._start(
                "failed",
                folder,
                "Port the importer to the new station format",
                Reply("The request was refused.", status=400),
            )
        )
        fix = (
            Reply(
                "I will look at how the height is worked out.",
                [Call("Read", {"path": "tides/height.py"})],
                reasoning="The slice is suspect.",
            ),
            edit("tides/height.py", "[: hours + 1]", "[:hours]"),
            Call("Write", {"path": "tests/test_height.py", "content": TEST}),
            bash("rm tides/legacy.py; mv NOTES.txt README.txt; printf '\\0\\1' > chart.bin; echo 1 passed"),
            ANSWER,
        )
        rig.wait(self._start("fix", folder, "Half tide comes out too high. Find the cause and fix it", *fix))
        for schedule, prompt in (
            ("weekdays at 8:30", "Triage yesterday's failed builds"),
            ("0 3 1 1 *", "Update the copyright year"),
        ):
            rig.client.call(p.AutomationCreate(prompt=prompt, schedule=schedule, cwd=str(folder)))

    def _open_work(self, shop, api):
        rig, thinking = self.rig, Reply("", stall=self.hold)
        retry = (edit("config.py", "RETRIES = 0", "RETRIES = 3"), "Failed webhooks are now tried three times.")
        rig.wait(
            self._start(
                "ready",
                api,
                "Retry failed webhooks with a back-off",
                Call("Read", {"path": "config.py"}),
                *retry,
                in_worktree=True,
            )
        )
        rig.wait(
            self._start(
                "approval", api, "Add an index for invoice lookups", bash("rm -rf build && make migrate"), mode="ask"
            )
        )
        question = {
            "question": "Which currencies should the first release cover?",
            "options": ["EUR and USD", "All 14"],
        }
        rig.wait(
            self._start(
                "question",
                shop,
                "Show prices in the visitor's currency",
                Call("AskUserQuestion", {"questions": [question]}),
            )
        )
        self._scripts["Audit the checkout form"] = steps(thinking)
        self._scripts["Audit the product page"] = steps("Two images lack a description.")
        busy = (
            *tasks("Start the dev server", "Audit each page", "Fix what was found"),
            Call("task_update", {"id": "1", "status": "completed"}),
            Call("task_update", {"id": "2", "status": "in_progress"}),
            bash(SERVER, run_in_background=True, pty=True),
            Call("load_tools", {"group": "agents"}),
            Call("agent_spawn", {"prompt": "Audit the checkout form", "name": "checkout"}),
            Call("agent_spawn", {"prompt": "Audit the product page", "name": "product"}),
            Reply("The server is up, and two agents are going through the pages.", stall=self.hold),
        )
        self._start("busy", shop, "Make the shop usable with a screen reader", *busy, in_worktree=True)
        rig.once(lambda snapshot: [agent.status for agent in snapshot.agents] == ["running", "completed"])
        self._start("slow", shop, "Speed up the search page", bash("./profile.sh search", timeout_ms=600_000), thinking)


def tour(page, scene):
    """Yields the name of each screen, once it is there."""
    ids = scene.ids
    scene.rig.client.call(p.SessionMarkRead(session_id=ids["fix"], is_read=False))

    def visit(path, selector):
        go(page, path)
        expect(page.locator(selector).first).to_be_visible()

    def dialog(name):
        expect(page.get_by_role("dialog")).to_be_visible()
        yield name
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_have_count(0)

    visit("", ".session-row .counts ins")
    expect(page.locator(".prompt")).to_have_count(2)
    yield "overview"
    page.keyboard.press("Control+k")
    yield from dialog("palette")
    visit("?q=height", "mark")
    yield "search"
    visit("?q=barnacle", ".empty")
    yield "nothing-found"
    landed = scene.landed
    visit("?show=archived", ".session-row")
    yield "archive"
    visit(f"s/{landed}/work", ".panel-row")
    yield "goal"
    visit(f"s/{landed}/changes", ".pull-request")

    def shows_checks():
        press(page, "Refresh the checks")
        return page.locator(".pull-request .panel-row").count()

    until(shows_checks, "the checks")
    yield "checks"
    visit(f"new?project={scene.rig.workspace}", "[aria-label='Model: model']")
    page.get_by_label("Set a goal").check()
    yield "start"
    press(page, re.compile("^Project"))
    yield from dialog("projects")
    visit(f"s/{ids['fix']}", ".code-block .hljs-comment")
    yield "conversation"
    page.locator("input[type=file]").set_input_files(
        {"name": "chart.png", "mimeType": "image/png", "buffer": picture((40, 40))}
    )
    box(page).fill("/re")
    expect(page.get_by_role("option", name="/retry")).to_be_visible()
    yield "commands"
    box(page).fill("")
    press(page, "Session actions")
    yield from dialog("actions")
    press(page, "Edit and resend")
    yield from dialog("rewind")
    yield from _review(page, scene, dialog)
    visit(f"s/{ids['fix']}/usage", ".bars")
    yield "session-usage"
    visit(f"s/{ids['approval']}", ".prompt")
    yield "approval"
    visit(f"s/{ids['failed']}", ".notice button")
    yield "failure"
    visit(f"s/{ids['busy']}", ".reply")
    yield "working"
    visit(f"s/{ids['busy']}/work", "a:text('Port 5173')")
    yield "work"
    page.get_by_role("button", name="python3").click()
    expect(page.locator(".terminal")).to_contain_text("ready on")
    yield "terminal"
    visit(f"s/{ids['question']}?beside={ids['ready']}/changes", ".prompt")
    expect(page.locator(".loading")).to_have_count(0)
    yield "side-by-side"
    visit(f"s/{ids['ready']}/changes", ".added")
    if button(page, "Commit and more").is_visible():
        press(page, "Commit and more")
        page.get_by_role("option", name="Apply").click()
    else:
        press(page, "Apply")
    expect(page.get_by_role("dialog")).to_contain_text("Apply to the project?")
    yield from dialog("apply")
    visit("automations", ".automation")
    yield "automations"
    press(page, "New automation")
    expect(page.get_by_role("dialog")).to_contain_text("Next:")
    yield from dialog("schedule")
    visit("usage", ".chart")
    yield "usage"
    for section in ("", "models", "rules", "mcp", "devices"):
        visit(f"settings/{section}", f".tabs [aria-current][href$='/{section}']")
        expect(page.locator(".loading")).to_have_count(0)
        yield f"settings-{section or 'device'}"
    visit("s/0000", ".empty")
    yield "missing"
    visit(f"new?project={scene.rig.workspace}/missing", ".problem")
    send(page, "Tidy the imports", "Start")
    expect(page.get_by_label("Outbox")).to_contain_text("Not sent")
    yield "refused"


def _review(page, scene, dialog):
    session_id, call = scene.ids["fix"], scene.rig.client.call
    if not call(p.CommentList(session_id=session_id)).comments:
        call(p.CommentAdd(session_id=session_id, path="tides/height.py", line=8, text="What about hours beyond six?"))
    open_tab(page, "Changes")
    expect(page.locator(".comment")).to_be_attached()
    yield "review"
    if page.get_by_role("button", name="Two columns").is_visible():
        press(page, "Two columns")
    file = page.locator("[data-path='tides/height.py']")
    if page.get_by_role("button", name="Comment on lines").count():
        press(file, "Comment on lines")
    press(file, "Comment on new line 9")
    yield "review-comment"
    go(page, f"s/{session_id}")
    send(page, "/commit")
    expect(page.get_by_role("dialog")).to_contain_text("Commit")
    yield from dialog("commit")
    send(page, "/pr")
    expect(page.get_by_role("dialog")).to_contain_text("Open a pull request")
    yield from dialog("pull-request")
