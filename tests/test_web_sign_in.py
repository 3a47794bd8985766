"""Signing in and out in a browser, and errors as pages."""

from playwright.sync_api import expect

from tests.support.browser import sign_in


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
