"""The list of runs and a run's page, in Chromium."""

import html
import re

from playwright.sync_api import expect

from ci_service.ci.repos.tables import repos
from tests.support.callers import token
from tests.support.waiting import wait_for

MARKUP = "<img/src=x/onerror=alert(1)><b>größe"


def step_row(page, name):
    return page.locator(".step", has_text=name)


def test_a_run_is_followed_live_and_approved(service, visit):
    run = service.run(r"""
        await step.wait_for_event("start", type="go")
        await asyncio.gather(step.run("lint", ws, "true"), step.run("test", ws, r"printf '\033[31mred\033[0m plain\n'"))
        await step.wait_for_event("release", type="deploy-approval")
        await step.run("serve", ws, "echo listening; exec sleep 600")
    """).parked()
    page = visit(service, f"/runs/{run.id}")
    expect(step_row(page, "start")).to_have_attribute("data-status", "waiting")
    run.send("go")
    page.get_by_label("Comment").fill("looks right")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".lines")).to_contain_text("listening")
    expect(page.locator(".decision")).to_have_count(0)

    step_row(page, "lint").click()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#step-facts")).to_have_text("After start")
    expect(page.locator(".line span span")).to_have_text("red")
    expect(page.locator(".line span span")).to_have_css("color", "rgb(201, 47, 55)")

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".status")).to_have_text("Cancelled")
    [answer] = service.http.get("/api/v1/audit", params={"target": f"{run.api}/approve"}).json()["items"]
    assert answer["details"]["comment"] == "looks right"


def test_the_first_failure_is_open_and_a_retry_is_followed(service, visit):
    report = '<testsuite><testcase name="adds"><failure message="1 is not 2"/></testcase></testsuite>'
    body = """
        await step.run("flaky", ws, "echo looking; test $READY = yes", secrets=["READY"], junit="report.xml")
        await step.run("last", ws, "echo the end")
    """
    project = service.project(body, {"report.xml": report})
    project.secret("READY", "not-yet")
    run = project.push()
    run.error()
    viewer = visit(service, f"/runs/{run.id}", token(service, "viewer", [project]).token)
    expect(viewer.locator(".lines")).to_contain_text("looking")
    expect(viewer.locator("#step-name")).to_have_text("flaky")
    expect(viewer.locator(".failure")).to_contain_text("1 is not 2")
    expect(viewer.get_by_role("button", name=re.compile("Retry|Restart|Cancel"))).to_have_count(0)

    project.secret("READY", "yes")
    page = visit(service, f"/runs/{run.id}", token(service, "operator", [project]).token)
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".status")).to_have_text("Passed")
    expect(page.locator(".line", has_text="the end")).to_have_count(1)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Restart from here").click()
    expect(page.locator(".line", has_text="the end")).to_have_count(2)
    assert run.log("flaky").splitlines().count("looking") == 2


def test_markup_stays_text(service, visit):
    plan = f"**bold** {MARKUP} ![picture](/picture.png) [link](javascript:alert(1))\n\n|a|\n|-:|\n|1|"
    project = service.project()
    project.environment(required_approvals=1, refs=["**"])
    project.git("checkout", "-b", MARKUP)
    body = f"""
        await step.run({MARKUP!r}, ws, "cat out/*", artifacts=["out"])
        await step.run("deploy", ws, "true", environment=Environment("production", summary={plan!r}))
    """
    project.commit(body, {"out/<b>größe #1?.html": MARKUP}, message=f"{MARKUP}\n\nThe body")
    run = project.push(f"refs/heads/{MARKUP}").parked()
    page = visit(service, "/inbox", token(service, "operator", [project]).token)

    def check(*selectors):
        for selector in selectors:
            expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert page.locator("main :is(img, b, script, [href^=javascript])").count() == 0

    check(".subject", ".chip", ".plan")
    expect(page.locator(".plan strong")).to_have_text("bold")
    page.locator(".chip").click()
    check(".runs .subject", ".chip")
    expect(page.get_by_label("Branch")).to_have_value(MARKUP)
    page.locator(".subject").click()
    step_row(page, MARKUP).click()
    check("h1", "#step-name", ".lines", ".plan", "#outputs")
    link = page.get_by_role("link", name="out/<b>größe #1?.html").get_attribute("href")
    assert service.http.get(link).text == MARKUP
    run.do("terminate")


def test_a_long_log_is_linked_searched_and_scrolled(service, visit):
    run = service.run('await step.run("count", ws, "seq -f row-%.0f 100000")')
    run.output()
    page = visit(service, f"/runs/{run.id}#step-{run.step('count')['number']}-L54321")
    marked = page.locator(".marked span")
    expect(marked).to_have_text("row-54321")
    expect(marked).to_be_in_viewport()
    page.get_by_label("Search the log").fill("ROW-9999")
    for found, count in (("row-9999", "1 of 11"), ("row-99990", "2 of 11")):
        page.keyboard.press("Enter")
        expect(marked).to_have_text(found)
        expect(page.locator(".tools [role=status]")).to_have_text(count)
    page.get_by_role("button", name="Go to the top").click()
    page.get_by_role("link", name="2", exact=True).click()
    expect(marked).to_have_text("row-2")
    assert page.url.endswith("-L2")
    for last in range(600, 1800, 300):
        page.locator(".lines").evaluate("lines => lines.scrollTop = lines.scrollHeight")
        expect(page.locator(".line span").last).to_have_text(f"row-{last}")
    assert page.locator(".line span").all_text_contents() == [f"row-{n}" for n in range(301, 1501)]


def test_a_tenants_run_of_500_steps_fits_a_phone(service, visit):
    run = service.tenant("""
        for n in range(500):
            await step.do(f"item {n}", lambda: 1 / (499 - n), retries=Retry(1, delay=0))
    """).start()
    run.error()
    page = visit(service, f"/runs/{run.id}", viewport={"width": 360, "height": 800})
    expect(page.locator("#tally")).to_have_text("499 of 500 passed")
    expect(page.locator("#step-name")).to_have_text(re.compile("item 499.*2 attempts"))
    expect(page.locator(".step").last).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    assert page.locator(".step").count() < 150
    page.evaluate("steps.scrollTop = 200 * 34")
    step_row(page, "item 201").click()
    page.keyboard.press("Home")
    expect(page.locator("#step-name")).to_have_text("item 0")
    expect(page.locator(".step").first).to_be_focused()
    expect(page.locator(".step").nth(1)).to_be_in_viewport()


def test_the_list_is_filtered_and_a_scoped_viewer_sees_only_its_repos(service, visit):
    project, other = service.project("assert change.branch == 'main'"), service.project("pass")
    hidden, passed = other.push(), project.push()
    project.git("checkout", "-b", "fix/#12")
    project.commit(message="Break it")
    failed = project.push("refs/heads/fix/#12")
    passed.output(), failed.error()
    viewer = token(service, "viewer", [project])
    page = visit(service, "/", viewer.token, refusals=[404])
    expect(page.locator(".subject")).to_have_text(["Break it", "A change"])
    assert other.name not in page.content()
    page.get_by_label("Status").select_option("Passed")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".subject")).to_have_text(["A change"])
    for path in (
        f"/?repo={other.name}",
        *(f"/runs/{hidden.id}{end}" for end in ("", "/lines", "/matches", "/changes")),
    ):
        assert page.goto(path).status == 404

    def listed(**filters):
        return [run["id"] for run in viewer.items("/api/v1/runs", **filters)]

    assert listed(branch="fix/#12") == listed(branch="refs/heads/fix/#12", status="errored") == [failed.id]
    assert listed(branch="main", status="errored") == listed(branch="main", cursor=passed.id) == []
    assert failed.id in service.http.get("/", params={"branch": "fix/#12"}).text


def test_the_list_and_the_inbox_are_paged(service):
    tenant = service.tenant('await step.wait_for_event("release", type="approval")')
    ids = [tenant.start().id for _ in range(51)]
    wait_for(lambda: len(tenant.runs(status="waiting", limit=100)) == 51)

    def walk(path):
        pages = []
        while path:
            pages.append(service.http.get(path).raise_for_status().text)
            path = (older := re.search(r'rel="next" href="(.*?)"', pages[-1])) and html.unescape(older[1])
        assert len(pages) > 1
        return [id for id in re.findall(r'href="/runs/(\w+)"', "".join(pages)) if id in ids]

    assert walk(f"/?tenant={tenant.id}") == walk("/inbox") == ids[::-1]
    service.http.delete(tenant.api).raise_for_status()


def test_open_streams_let_the_service_stop_and_a_page_outlasts_a_restart(start, visit, caplog):
    service = start()
    run = service.project('await step.wait_for_event("start", type="go")').push().parked()
    page = visit(service, "/inbox").context.new_page()  # Its console, which tells of each failed try, is not watched.
    page.goto(f"/runs/{run.id}")
    expect(step_row(page, "start")).to_have_attribute("data-status", "waiting")
    with service.http.stream("GET", f"{run.api}/stream") as stream:
        service.stop()
        assert b"event: step" in stream.read()
    assert "graceful shutdown exceeded" not in caplog.text
    service.settings = service.settings.model_copy(update={"port": service.port})
    service.start()
    run.send("go")
    expect(page.locator(".status")).to_have_text("Passed")


def test_a_cache_hit_is_tagged_and_an_approved_step_is_timed_without_its_wait(start, visit):
    service = start()
    project = service.project("""
        await step.run("install", ws, "true", inputs=[".dynwf/ci.py"])
        await step.run("deploy", ws, "true", environment="production")
    """)
    project.environment(required_approvals=0)
    project.push().output()
    project.environment(required_approvals=1)
    project.commit()
    run = project.push().parked()
    service.clock.skip(7200)
    run.do("approve").output()
    moved = repos.update().values(clone_url="https://user:word@forge.test/team/tea.git")
    service.call(lambda: service.parts.engine.database.write(lambda tx: tx.execute(moved).rowcount))
    page = visit(service, f"/runs/{run.id}")
    expect(page.locator(".step", has=page.locator(".tag", has_text="cached"))).to_contain_text("install")
    expect(page.locator("#step-facts")).to_contain_text("Waited 2h 0m for approval")
    expect(step_row(page, "deploy").locator(".number")).to_have_text(re.compile(r"^[\d.]+m?s$"))
    link = page.get_by_role("link", name=project.sha[:7])
    expect(link).to_have_attribute("href", f"https://forge.test/team/tea/commit/{project.sha}")
