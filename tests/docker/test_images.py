import asyncio

import pytest

from ci_service.errors import Invalid
from ci_service.sandboxes.docker.dockerfile import check_trigger, pin_images
from ci_service.sandboxes.docker.sdk import INDEX_NAME as HUB
from tests.support.containers import PASSWORD, USER, WithDocker, false_registry, fork_run, private_registry
from tests.support.docker import BUSYBOX, shared_engine
from tests.support.folders import disk_folder
from tests.support.waiting import wait_for

DOCKERFILE = f"""\
ARG BASE={BUSYBOX}
FROM $BASE AS first
COPY . /source
FROM ${{BASE}}
ARG WORD
COPY --from=first /source /app
# A comment.
RUN echo "$WORD" \\
    | tee /word
"""


@pytest.fixture(scope="module")
def service():
    with disk_folder() as folder, WithDocker(folder, network_allow=["127.0.0.1"]) as service:
        yield service


@pytest.fixture(scope="module")
def registry():
    with disk_folder() as folder, private_registry(folder) as host:
        yield host


def log_in(project, host, password=PASSWORD, **options):
    body = {"username": USER, "password": password, **options}
    project.service.http.put(f"{project.api}/registries/{host}", json=body).raise_for_status()


def image_ids():
    images = shared_engine().client.api.images(all=True)
    return {image["Id"] for image in images if "internal/tools" not in str(image["RepoTags"])}


def test_an_image_is_built_from_the_steps_files_for_this_run_alone(service):
    before = image_ids()
    files = {
        "app/Dockerfile": DOCKERFILE,
        "app/.dockerignore": "# Not these\n**/*.log\ncache\n!cache/keep\nDockerfile\n",
    }
    run = service.run(
        f"""
        await step.run("make", ws, "cd app; mkdir cache sub; touch made sub/a.log cache/keep cache/drop; ln -s /etc/group link")
        image = await step.do("build", lambda: build_image(ws, tag="{BUSYBOX}", context="app", build_args={{"WORD": "hello"}}))
        by_result = await step.run("use", ws, "cd /app; find . | sort; readlink link", image=image)
        return image.id, by_result.stdout.split(), (await step.run("tag", ws, "cat /word", image="{BUSYBOX}")).stdout
        """,
        files | {"outside": ""},
    )
    image, listing, word = run.output()
    assert listing == [".", "./cache", "./cache/keep", "./link", "./made", "./sub", "/etc/group"]
    assert word == "hello\n" and "\nhello\n" in run.log("build")
    other = service.run(
        f"""
        await step.run("plain", ws, "test ! -e /word", image="{BUSYBOX}")
        await step.run("theirs", ws, "true", image=Image("{image}", "app"))
        """
    )
    assert f"the image {image} was not built by this run" in other.error()
    service.http.delete(run.api).raise_for_status()
    wait_for(lambda: image_ids() == before)


def test_a_push_and_a_private_pull_need_the_repos_own_credentials(service, registry):
    name = f"{registry}/team/app:1"
    body = f'return (await step.do("build", lambda: build_image(ws, tag="{name}", push=True))).digest'
    pusher = service.project(body, {"Dockerfile": f"FROM {BUSYBOX}\nENV WORD=private"})
    assert f"no credentials for {registry}" in pusher.push().error()
    log_in(pusher, registry)
    assert f"a push to {registry} is not allowed for refs/pull/7" in pusher.pull_request().error()
    pusher.commit()
    digest = pusher.push().output()

    puller = service.project(f'return (await step.run("a", ws, "echo $WORD", image="{name}")).stdout')
    log_in(puller, registry, refs=[])
    run = puller.pull_request()
    assert run.output() == "private\n"
    assert f"pulling {name}" in run.log("a") and f"Digest: {digest}" in run.log("a")

    puller.commit(f'await step.run("a", ws, "true", image="{registry}/team/app@{digest}")')
    puller.push().output()

    for image in (name, f"{registry}/team/app@{digest}"):
        error = service.run(f'await step.run("a", ws, "true", image="{image}")').error()
        assert f"the image {image} could not be pulled" in error and "auth" in error
    stranger = service.project('await step.do("b", lambda: build_image(ws, tag="x"))', {"Dockerfile": f"FROM {name}"})
    log_in(stranger, registry, "wrong")
    assert f"the image {name} could not be pulled" in stranger.push().error()

    puller.commit(f'await step.run("a", ws, "true", image="{registry}/missing")')
    assert f"the image {registry}/missing could not be pulled: manifest" in puller.push().error()


def test_a_registry_that_commands_may_not_reach_is_not_contacted(service, folder):
    with false_registry("127.0.0.2", folder / "requests") as host:
        names = [f"{host}/app", f"{host}/app@sha256:{'0' * 64}"]
        project = service.project()
        for name in names:
            project.commit(f'await step.run("a", ws, "true", image="{name}")')
            assert f"{host} is at 127.0.0.2, which commands may not reach" in project.push().error()
        assert (folder / "requests").read_text() == ""
        log_in(project, host)
        project.commit()
        assert "could not be pulled" in project.push().error()
        assert "/v2/app/manifests/" in (folder / "requests").read_text()


def test_an_id_gives_no_right_to_a_private_or_a_built_image(service, registry, folder):
    body = f"""
        pushed = await step.do("a", lambda: build_image(ws, tag="{registry}/by-id", build_args={{"A": "1"}}, push=True))
        return pushed.id, (await step.do("b", lambda: build_image(ws, tag="kept"))).id
    """
    owner = service.project(body, {"Dockerfile": f"FROM {BUSYBOX}\nARG A\nENV A=$A"})
    log_in(owner, registry)
    builder = owner.push()
    private, built = builder.output()
    with false_registry("127.0.0.1", folder / "requests") as host:
        stranger = service.project()

        def use(image):
            stranger.commit(f'await step.run("a", ws, "true", image="{host}/app:{image.removeprefix("sha256:")}")')
            return stranger.push()

        for _ in range(2):  # The first try must leave no name for the second.
            assert "gave the id of a private image" in use(built).error()
        service.http.delete(builder.api).raise_for_status()
        wait_for(lambda: private not in image_ids())
        owner.commit(f'await step.run("a", ws, "true", image="{registry}/by-id")')
        assert "Downloaded newer image" in owner.push().until_step("a", "complete").log()
        assert "gave the id of a private image" in use(private).error()
        use(shared_engine().client.images.get(BUSYBOX).id).output()


def test_a_fork_gets_no_credentials_and_shares_no_build_cache(service, registry):
    name, engine = f"{registry}/not-for-forks", shared_engine()
    engine.import_image("dynwf-test/triggers:1", changes=["ONBUILD RUN cat /proc/sys/kernel/random/uuid > /made"])
    files = {
        "Dockerfile": f"FROM {BUSYBOX}\nRUN cat /proc/sys/kernel/random/uuid > /made",
        "Triggers": "FROM dynwf-test/triggers:1",
    }
    builds = """
        made = []
        for file in ("Dockerfile", "Triggers"):
            image = await step.do(file, lambda: build_image(ws, tag="app", dockerfile=file))
            made.append((await step.run(f"read {file}", ws, "cat /made", image=image)).stdout)
    """
    push = f'step.do("push", lambda: build_image(ws, tag="{name}", push=True))'
    pull = f'step.run("pull", ws, "true", image="{name}")'
    project = service.project(f"await {push}\nawait {pull}", files | {"Dockerfile": f"FROM {BUSYBOX}\nENV FORKS=no"})
    log_in(project, registry, refs=["refs/heads/main", "refs/pull/7/head"])
    project.push().output()
    project.commit(f"await {pull}")
    project.push().output()

    tries = f"""
        refusals = await asyncio.gather({push}, {pull}, return_exceptions=True)
        return made, list(map(str, refusals))
    """
    forks, (no_push, no_pull) = fork_run(project, builds + tries, files).output()
    assert "a fork's run gets no credentials" in no_push
    assert f"the image {name} could not be pulled" in no_pull and "auth" in no_pull
    project.commit(builds + "\n        return made")
    first = project.push().output()
    assert not set(first) & set(forks)
    project.commit()
    assert project.push().output()[0] == first[0]


def test_credentials_are_stored_encrypted_and_never_shown(service):
    project, http = service.project(), service.http
    log_in(project, "Index.Docker.io", "a-long-registry-token")
    assert [(one["host"], one["username"]) for one in http.get(f"{project.api}/registries").json()["items"]] == [
        (HUB, USER)
    ]
    assert "token" not in http.get(f"{project.api}/registries/{HUB}").raise_for_status().text
    assert not any(b"a-long-registry-token" in path.read_bytes() for path in service.data.glob("*.db*"))
    assert http.put(f"{project.api}/registries/no_host", json={"username": "a", "password": "b"}).status_code == 422
    assert [http.delete(f"{project.api}/registries/{HUB}").status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ('tag="Not A Name"', "'Not A Name' is not the name of an image"),
        ('tag="dynwf-internal/tools"', "are the service's own"),
        ('tag="a", dockerfile="absent"', "there is no Dockerfile at 'absent'"),
        ('tag="a", context="../.."', "is outside the workspace"),
        ('tag="a"', "the image a could not be built: The command '/bin/sh -c exit 3' returned a non-zero code: 3"),
    ],
)
def test_a_bad_build_names_the_cause(service, options, cause):
    run = service.run(
        f'await step.do("b", lambda: build_image(ws, {options}))', {"Dockerfile": f"FROM {BUSYBOX}\nRUN exit 3"}
    )
    assert cause in run.error()


def test_terminating_a_run_stops_its_build(service):
    dockerfile = f"FROM {BUSYBOX}\nRUN echo $((6 * 7))nd; sleep 612"
    run = service.run('await step.do("b", lambda: build_image(ws, tag="a"))', {"Dockerfile": dockerfile})
    run.until_logged("42nd").do("terminate").until("terminated")
    wait_for(lambda: "sleep 612" not in str(shared_engine().client.api.containers(all=True)))


def pinned(text):
    async def resolve(name):
        return f"<{name}>"

    return asyncio.run(pin_images(text, {"GIVEN": "2"}, resolve, "ref")).splitlines()[1:]


def test_every_image_that_a_dockerfile_names_is_resolved():
    text = "ARG GIVEN=1 NONE\r\nfrom a:${GIVEN}${NONE:--slim} as One\nCOPY --fr\\\n# x\nom=one /a /b\nFROM one\nCOPY --from=One --from=b . ."
    assert pinned(text)[1:] == [
        "FROM <a:2-slim> AS One",
        "ARG dynwf_cache_ref",
        "COPY --from=<one> /a /b",
        "FROM one",
        "ARG dynwf_cache_ref",
        "COPY --from=One --from=<b> . .",
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ADD https://files.test/a /", "may name a URL"),
        ("ONBUILD ADD $WHERE /", "may name a URL"),
        ("ONBUILD COPY --from=other / /", "copies from another image"),
        ('COPY --"from"=other / /', "without quotes"),
        ("FROM $UNSET", "names no image"),
        ("FORM a", "not an instruction"),
    ],
)
def test_a_dockerfile_that_cannot_be_checked_is_refused(line, cause):
    with pytest.raises(Invalid, match=cause):
        pinned(f"FROM scratch\n{line}")


def test_cells_that_build_one_tag_each_get_their_own(service):
    body = """
        words = ("one", "two")
        built = asyncio.Barrier(2)
        async def cell(word):
            await step.do("build", lambda: build_image(ws, tag="app", build_args={"WORD": word}))
            await built.wait()
            return (await step.run("use", ws, "cat /word", image="app")).stdout
        cells = await asyncio.gather(*map(cell, words))
        await step.run("joined", ws, "true")
        return cells
    """
    run = service.run(body, {"Dockerfile": f"FROM {BUSYBOX}\nARG WORD\nRUN echo $WORD > /word"})
    assert run.output() == ["one\n", "two\n"]


def test_a_trigger_cannot_hide_a_flag_on_a_second_line():
    with pytest.raises(Invalid, match="spans lines"):
        check_trigger("COPY \\\n--from=private / /")
