"""The forge clients, against the fake."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_service.errors import NotFound, Refusal
from ci_service.forges.forge import RateLimited, State
from ci_service.forges.forges import Forges
from ci_service.forges.github import GitHub
from ci_service.forges.rest import Token
from ci_service.forges.texts import one_line, within_bytes
from ci_service.settings import Settings
from dynwf.errors import PassingFault
from tests.support.clock import JumpingClock
from tests.support.github import API, REFERENCE, TOKEN, FakeGitHub, refusal
from tests.support.github.loopback import served


def _repo(**changes):
    return SimpleNamespace(**{"name": "a/b", "forge": "github", "forge_id": None, "installation_id": None} | changes)


@pytest.fixture
def wait():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def fake():
    fake = FakeGitHub(JumpingClock())
    yield fake
    fake.check()


@pytest.fixture
def forges(fake):
    forges = Forges(Settings(github_token=TOKEN, github_api_url=API), fake.clock, fake.transport)
    forges.app = fake.app.credentials
    return forges


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize(("kind", "seconds"), [("primary", 900), ("secondary", 900), ("message", 60)])
def test_a_rate_limit_holds_for_every_user_of_that_credential(fake, forges, wait, kind, seconds, status):
    fake.fail_once("GET", "/a/b", fake.rate_limit(kind, seconds, status))
    for name in ("a/b", "c/d"):
        with pytest.raises(RateLimited) as limit:
            wait(forges.of(_repo(name=name)).identify())
        assert limit.value.retry_after == pytest.approx(seconds, abs=3)
    assert len(fake.requests) == 1
    wait(forges.of(_repo(installation_id=1)).identify())
    fake.clock.skip(seconds)
    assert wait(forges.of(_repo()).identify()).name == "a/b"


@pytest.mark.parametrize(
    ("response", "error"),
    [
        (httpx.Response(502, text="<html>"), PassingFault),
        (httpx.Response(200, text="<html>"), PassingFault),
        (None, PassingFault),
        (refusal(404, "Not Found"), NotFound),
        (httpx.Response(422, json={}), Refusal),
        (refusal(301, "Moved", location="https://other.test/repos/a/b"), Refusal),
    ],
)
def test_failures_say_whether_another_try_may_work(fake, forges, wait, response, error):
    fake.fail_once("GET", "/a/b", response)
    with pytest.raises(error):
        wait(forges.of(_repo()).identify())
    assert len(fake.requests) == 1


def test_a_renamed_repo_is_followed_with_the_same_method_and_body(fake, forges, wait):
    fake.rename("a/b", "a/c")
    wait(forges.of(_repo()).set_status("0" * 40, "dynwf", State.SUCCESS, "Passed", None))
    assert fake.statuses_of("a/c")[0]["description"] == "Passed"
    assert vars(wait(forges.of(_repo()).identify())) == {"id": fake.repo_id("a/c"), "name": "a/c"}


def test_an_installations_token_is_kept_until_it_is_old_or_rejected(fake, forges, wait):
    def minted_after_a_request():
        wait(forges.of(_repo(installation_id=1)).identify())
        return len(fake.app.minted)

    assert [minted_after_a_request(), minted_after_a_request()] == [1, 1]
    fake.clock.skip(3500)
    assert minted_after_a_request() == 2
    fake.callers.clear()
    assert minted_after_a_request() == 3


def test_permissions(fake, forges, wait):
    fake.permissions["a/b", "maintainer"] = "maintain"
    assert [wait(forges.of(_repo()).permission(login)) for login in ("maintainer", "stranger", "..")] == [
        "write",
        "none",
        "none",
    ]


@pytest.mark.parametrize(
    ("api", "url", "sent"),
    [
        ("https://api.github.com", "https://github.com/a/b.git", True),
        ("https://api.ghe.test/api/v3", "https://api.ghe.test:443/a/b.git", True),
        ("https://api.github.com", "http://github.com/a/b.git", False),
        ("https://api.github.com", "https://github.com.example.test/a/b.git", False),
    ],
)
def test_a_token_fetches_only_from_its_forges_own_host(fake, api, url, sent):
    settings = Settings(github_token=TOKEN, github_api_url=api, gitea_url="https://gitea.test", gitea_token="other")
    forges = Forges(settings, fake.clock, fake.transport)
    github, gitea = forges.of(_repo()), forges.of(_repo(forge="gitea"))
    assert (github.hosts(url), gitea.hosts(url)) == (sent, False)
    assert gitea.hosts("https://gitea.test/a/b.git") and not github.hosts("https://gitea.test/a/b.git")


@pytest.mark.parametrize(
    "body", [{"state": "success", "description": "x" * 141}, *([{"state": "done"}] if REFERENCE else [])]
)
def test_the_fake_catches_an_invalid_request_over_real_http(wait, body):
    async def post(url):
        async with httpx.AsyncClient(trust_env=False) as client:
            await GitHub(client, f"{url}/api/v3", None, fake.clock).request(
                "POST", "/repos/a/b/statuses/0", Token(TOKEN), body
            )

    fake = FakeGitHub()
    with served(fake.handle) as url, pytest.raises(Refusal, match="422"):
        wait(post(url))
    assert len(fake.violations) == 1


@given(st.text(st.characters(exclude_categories=())), st.integers(4, 30))
def test_any_text_is_cut_to_fit(text, limit):
    line = one_line(text, limit)
    assert len(within_bytes(text, limit).encode()) <= limit and len(line.encode("utf-16-le")) <= 2 * limit
