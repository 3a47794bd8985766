"""The playground and the form for a manual run, in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.callers import token
from tests.support.projects import Run
from tests.support.tenants import source

INPUTS = """
inputs = {
    "verbose": False,
    "suite": Input("quick", choices=["quick", "full"]),
    "shards": 2,
    "<b>note</b>": Input(description="<i>Why</i>"),
}
"""


def step(page, name):
    return page.locator("#checklist .step", has_text=name)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_the_example_runs_and_takes_an_event(service, visit):
    page = visit(service, "/playground")
    press(page, "Run")
    expect(step(page, "price")).to_have_attribute("data-status", "complete")
    expect(page.get_by_role("region", name="Log")).to_contain_text("2 at 4.50 each")
    expect(step(page, "payment")).to_have_attribute("data-status", "waiting")
    page.reload()
    expect(page.get_by_label("Event type")).to_have_value("paid")
    page.get_by_label("Payload, as JSON").fill('"<b>by card</b>"')
    press(page, "Send")
    expect(page.locator("#result")).to_contain_text('"paid": "<b>by card</b>"')
    expect(page.locator("#checklist [data-status=complete]")).to_have_count(5)
    expect(page.get_by_role("region", name="Log")).to_contain_text("Shipped")


def test_a_load_error_is_shown_at_its_line_and_the_draft_is_kept(service, visit):
    page = visit(service, "/playground", refusals=[422])
    editor = page.get_by_label("Source")
    editor.fill(source("return )"))
    editor.press("Control+Enter")
    expect(page.locator("#load-error")).to_contain_text("workflow.py:6")
    expect(page.locator("#gutter .marked")).to_have_text("6")
    for key in ("Backspace", "1", "Enter", "Shift+Tab", "Tab", "Tab", "#", "Escape", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#params")).to_be_focused()
    page.reload()
    expect(editor).to_have_value(source("return 1\n    #"))

    editor.fill(source('await step.wait_for_event("<i>ok</i>", type="approval")\nawait step.sleep("long", "1 day")'))
    press(page, "Run")
    expect(page.locator("#approvals")).to_contain_text("<i>ok</i> waits for approval")
    press(page, "Approve")
    expect(step(page, "long")).to_have_attribute("data-status", "waiting")
    press(page, "Stop")
    expect(page.locator("#status")).to_have_text("Cancelled")


def test_a_manual_run_gets_typed_inputs(service, visit):
    project = service.project("pass")
    project.git("switch", "-c", "next")
    project.commit("return change.inputs", attributes=INPUTS)
    project.git("switch", "main")
    page = visit(service, f"/repos/{project.name}", token(service, "operator", [project]).token, refusals=[422])
    press(page, "Start a run…")
    expect(page.locator("#resolved")).to_contain_text("has no inputs")
    ref = page.get_by_label("Branch or tag")
    ref.fill("nowhere")
    ref.press("Enter")
    expect(page.locator("#refusal")).to_have_text("no branch or tag is 'nowhere'")
    ref.fill("next")
    ref.press("Enter")
    page.get_by_label("<b>note</b>").fill("12")
    expect(page.locator("#inputs")).to_contain_text("<i>Why</i>")
    page.get_by_label("verbose").check()
    page.get_by_label("suite").select_option(label="full")
    page.get_by_label("shards").fill("5")
    press(page, "Run")
    page.wait_for_url(re.compile(r"/runs/\w+"))
    run = Run(service, re.search(r"/runs/(\w+)", page.url)[1])
    assert run.output() == {"verbose": True, "suite": "full", "shards": 5, "<b>note</b>": "12"}


def test_the_welcome_asks_for_the_apps_link(start, visit):
    service = start(github_token=None, public_url="https://ci.test")
    page = visit(service, "/", permissions=["clipboard-read", "clipboard-write"])
    press(page, "Copy the command that adds a repo")
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "DYNWF_URL=https://ci.test dynwf repo add OWNER/NAME"
    # The link leads on to GitHub, so the browser is stopped at it.
    page.route("**/github/app/new?*", lambda route: route.fulfill(body="stopped"))
    page.get_by_label("The organisation that will own the App").fill("the-org")
    press(page, "Create the GitHub App")
    page.wait_for_url("**/github/app/new?*")
    assert "/organizations/the-org/" in service.http.get(page.url).text
