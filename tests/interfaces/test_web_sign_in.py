"""Signing in and out in a browser, and errors as pages."""

from playwright.sync_api import expect

from tests.support.browser import sign_in
from tests.support.callers import Client
from tests.support.services import TOKEN


def test_a_visitor_signs_in_comes_back_and_signs_out(service, visit):
    page = visit(service, "/nowhere?a=b%20c#d", token=None, refusals=[401, 404])
    page.get_by_label("Token").fill("wröng")
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).to_contain_text("That token is wrong")
    sign_in(page)
    assert page.url.endswith("/nowhere?a=b%20c#d")
    expect(page.get_by_role("heading")).to_contain_text("Not Found")
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/login")
    page.goto("/nowhere")
    assert "/login?" in page.url
    expect(visit(service, "/nowhere", refusals=[404]).get_by_role("navigation")).to_be_visible()


def test_github_is_offered_once_there_is_an_app_and_leads_to_no_other_site(service, monkeypatch):
    assert "/login/github" not in Client(service).get("/login").text
    monkeypatch.setattr(service.parts.forges, "app", service.github.app.credentials)
    assert '"/login/github?next=%2Finbox"' in Client(service).get("/login", next="/inbox").text
    assert "other.test" not in Client(service).get("/login", next="//other.test").text


def test_the_policy_stops_inline_code_and_a_change_must_come_from_a_page(service, visit):
    run = service.run('await step.wait_for_event("release", type="approval")').parked()
    browser = Client(service, TOKEN).in_a_browser()
    for headers in ({"Origin": "https://other.test"}, {"Sec-Fetch-Site": "same-site"}):
        assert browser.request("POST", f"{run.api}/approve", headers=headers).status_code == 403
    assert run.get()["awaiting"]
    assert "frame-ancestors 'none'" in browser.get("/").headers["content-security-policy"]

    page = visit(service, "/login", token=None).context.new_page()  # Its console is not watched.
    page.goto("/login")
    with page.expect_console_message(lambda message: "script-src" in message.text):
        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None
    run.do("terminate")
