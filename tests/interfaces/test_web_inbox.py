"""The inbox, in Chromium."""

from playwright.sync_api import expect

from ci_service.web.markdown import to_html
from tests.support.callers import token

DEPLOYS = 'await step.run("deploy", ws, "true", environment="production")'


def test_an_approver_sees_the_commits_and_chooses_a_rollback(service, visit):
    project = service.project(DEPLOYS)
    approver, bystander = token(service, "operator", [project]), token(service, "operator", [project])
    project.environment(required_approvals=1, approvers=[approver.name])
    first = project.push().parked()
    approver.post(f"{first.api}/approve")
    first.output()
    project.commit(message="Add tea")
    project.commit(message="Add milk")
    second = project.push().parked()
    assert "Nothing awaits" in bystander.get("/inbox").text

    page = visit(service, "/inbox", approver.token)
    expect(page.locator(".commits [title]:not(.sha)")).to_have_text(["Add milk", "Add tea"])
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Nothing awaits your approval")).to_be_visible()
    second.output()

    first.do("restart").parked()
    page.reload()
    expect(page.locator(".notice")).to_contain_text("older than the deployed one")
    page.get_by_label("Go back to this older commit").check()
    page.get_by_role("button", name="Approve").click()
    first.output()
    assert project.items("environments")[0]["deployed"]["sha"] == first.get()["sha"]


def test_an_answer_is_for_the_request_that_was_shown(service, visit):
    project = service.project('await step.wait_for_event("release", type="approval")')
    waits, fork = project.push().parked(), project.pull_request(fork=True).parked()
    assert "Nothing awaits" in token(service, "viewer", [project]).get("/inbox").text
    page = visit(service, "/inbox", token(service, "operator", [project]).token, refusals=[409])
    page.locator(".decision", has_text="from a fork").get_by_role("button", name="Reject").click()
    expect(page.locator(".decision h2")).to_have_text(["Approve “release”?"])

    waits.do("restart").parked()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("another has taken its place")
    expect(page.locator("form")).to_have_attribute("data-ticket", waits.get()["awaiting"][0]["ticket"])
    page.get_by_role("button", name="Approve").click()
    waits.output()
    assert "rejected" in fork.log()


def test_a_small_plan_cannot_make_a_huge_page():
    references = "[a]: /" + "x" * 8000 + "\n\n" + "[a] " * 2000
    short_rows = "|a" * 200 + "\n" + "|-" * 200 + "\n" + "x\n" * 200
    for plan in (references, short_rows, short_rows.replace("\n", "\r")):
        assert len(to_html(plan)) < 2 * len(plan)
    assert to_html("|a|b|\n|-|-|\n" + "|1|2|\n" * 1500 + "|3").count("<td>") == 3002
