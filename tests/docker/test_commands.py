import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.containers import WithDocker, containers_of, leftovers
from tests.support.docker import BUSYBOX, shared_engine
from tests.support.folders import disk_folder
from tests.support.services import Forked, InProcess
from tests.support.users import as_ordinary_user
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def service():
    with disk_folder() as folder, WithDocker(folder) as service:
        yield service


def with_libraries(name):
    listing = subprocess.run(["ldd", program := shutil.which(name)], capture_output=True, text=True, check=True).stdout
    return {f"bin/{name}": Path(program)} | {path[1:]: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


@pytest.mark.parametrize("ordinary", [False, True][: 2 if os.geteuid() == 0 else 1])
def test_one_pipeline_mixes_both_back_ends_and_what_root_wrote_stays_usable(folder, ordinary):
    with InProcess(folder, as_ordinary_user(folder) if ordinary else (), DOCKER_HOST=shared_engine().host) as service:
        run = service.run(
            f"""
            await step.run("host", ws, "echo one >notes; rm -r old; mkdir old")
            script = "test $(id -u) = 0; ls old; echo two >>notes; mkdir -m 700 own; cp notes own; chown -R 7:7 own"
            first = await step.run("docker", ws, script + "; touch tool; chmod 4755 tool; rm -r lib; mkdir lib", image="{BUSYBOX}")
            last = await step.run("again", ws, "echo three >>own/notes; cat own/notes; ls lib; stat -c %a tool")
            return first.stdout, last.stdout.split()
            """,
            {"old/file": "", "lib/file": ""},
        )
        assert run.output() == ["", ["one", "two", "three", "755"]]
        assert len({path.lstat().st_uid for path in service.data.glob(f"work/runs/{run.id}/*/*/**/*")}) == 1
        service.http.delete(run.api).raise_for_status()
        wait_for(lambda: not [*service.data.glob("work/commands/*"), *service.data.glob("work/scratch/*")])
    assert not containers_of(service)


def test_git_and_bash_work_where_the_image_has_them_whatever_its_user_and_entry_point(service):
    changes = ["USER 1234", 'ENTRYPOINT ["false"]', 'CMD ["extra"]']
    shared_engine().import_image("dynwf-test/git:1", with_libraries("git") | with_libraries("bash"), changes)
    project = service.project(
        """
        script = "touch new; git status --short; git log -1 --format=%H; false | true; echo went on"
        return (await step.run("a", ws, script, image="dynwf-test/git:1", check=False)).stdout
        """
    )
    assert project.push().output() == f"?? new\n{project.sha}\n"


def test_a_container_is_unprivileged_and_goes_when_its_run_is_terminated(service):
    run = service.run(
        f'await step.run("a", ws, "grep -e CapBnd -e NoNew /proc/self/status; sleep 600", image="{BUSYBOX}", cpus=0.5)'
    )
    run.until_logged("NoNewPrivs:\t1")
    assert "CapBnd:\t00000000000004fb" in run.log()
    (container,) = containers_of(service, "dynwf.folder")
    assert all(
        mount["Type"] == "volume" or mount["Source"].startswith(str(service.data)) for mount in container["Mounts"]
    )
    assert shared_engine().client.api.inspect_container(container)["HostConfig"]["CpuQuota"] == 50_000
    run.do("terminate").until("terminated")
    wait_for(lambda: not leftovers(service))


def test_many_layers_are_all_mounted(service):
    run = service.run(
        f"""
        for number in range(45):
            await step.run("write", ws, f"touch {{number}}")
            if number in (28, 44):
                print(len((await step.run("count", ws, "ls", image="{BUSYBOX}")).stdout.split()))
        """
    )
    run.output()
    assert re.findall(r"==> workflow\n(\d+)", run.log()) == ["29", "45"]


def test_a_running_container_is_attached_again_and_strays_are_swept(folder):
    engine = shared_engine()
    with Forked(folder, DOCKER_HOST=engine.host) as service:
        run = service.run(
            f"""
            web = Service("{BUSYBOX}", command=["httpd", "-f", "-h", "/etc"], ready="nc localhost 80 </dev/null")
            script = "echo began; until test -e /tmp/go; do sleep 0.05; done; wget -qO- web/group"
            await step.run("a", ws, script, image="{BUSYBOX}", services={{"web": web}})
            """
        ).until_logged("began")
        service.crash()
        labels = {"dynwf.service": str(service.data), "dynwf.folder": "commands/gone"}
        stray = engine.client.containers.create(BUSYBOX, "true", labels=labels)
        other = engine.client.containers.create(BUSYBOX, "true", labels=labels | {"dynwf.service": "/another"})
        service.start()
        wait_for(lambda: stray.id not in str(containers_of(service)))
        (command,) = [one for one in containers_of(service) if "began" in one["Command"]]
        engine.client.containers.get(command["Id"]).exec_run("touch /tmp/go")
        run.output()
        assert run.log("a") == "began\nroot:x:0:\n"
        other.remove()
    assert not containers_of(service)


def test_services_are_ready_and_reachable_by_name_even_on_one_port_with_no_way_out(service):
    run = service.run(
        f"""
        def web(word):
            script = "sleep 0.3; echo $WORD >/tmp/word; exec httpd -f -h /tmp"
            return Service("{BUSYBOX}", env={{"WORD": word}}, command=["sh", "-c", script], ready=["wget", "-qO-", "127.0.0.1/word"])
        services = {{"db": web("one"), "cache": web("two")}}
        script = "wget -qO- db/word cache/word; ip route | grep -e default"
        return (await step.run("a", ws, script, image="{BUSYBOX}", services=services, network=False)).stdout.split()
        """
    )
    assert run.output()[:4] == ["one", "two", "prohibit", "default"]
    assert not leftovers(service)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ('command=["sh", "-c", "echo warming; sleep 60"], ready="sleep 60", timeout=1', "db was not ready after 1 seconds; its log ends:\nwarming"),
        ('command=["sh", "-c", "echo no password >&2; exit 4"], ready="false"', "db exited with code 4; its log ends:\nno password"),
        ('command=["no-such-server"]', "the service db could not start"),
    ],
)  # fmt: skip
def test_a_service_that_is_never_ready_fails_the_step_with_the_cause(service, options, cause):
    run = service.run(
        f'await step.run("a", ws, "true", image="{BUSYBOX}", services={{"db": Service("{BUSYBOX}", {options})}})'
    )
    assert cause in run.error()
    assert not leftovers(service)


def test_a_service_that_exits_under_the_command_fails_the_step(service):
    run = service.run(
        f"""
        db = Service("{BUSYBOX}", command=["sh", "-c", "nc -l -p 80; echo crashed; exit 5"], ready="netstat -ltn | grep :80")
        await step.run("a", ws, "nc db 80; sleep 1", image="{BUSYBOX}", services={{"db": db}})
        """
    )
    assert "db exited with code 5 while the command ran; its log ends:\ncrashed" in run.error()
    wait_for(lambda: not leftovers(service))


def test_with_no_engine_only_docker_steps_fail(start):
    service = start(WithDocker, host=f"unix:///var/tmp/{os.getpid()}-no-engine.sock")
    run = service.run(f'await step.run("a", ws, "true")\nawait step.run("b", ws, "true", image="{BUSYBOX}")')
    assert "no Docker engine answers at unix:///var/tmp/" in run.error() and "No such file" in run.error()
    assert run.statuses() == {"checkout": "complete", "a": "complete", "b": "errored"}


def test_a_command_whose_output_is_lost_is_killed_and_run_again(service):
    run = service.run(f'await step.run("a", ws, "echo began; sleep 600", image="{BUSYBOX}")').until_logged("began")
    (first,) = containers_of(service, "dynwf.folder")
    folder = str(service.data / "work" / first["Labels"]["dynwf.folder"])
    (pump,) = [process for process in psutil.process_iter(["cmdline"]) if folder in (process.info["cmdline"] or ())]
    pump.kill()
    wait_for(lambda: run.log("a").count("began") == 2, run.log)
    assert "the process that held the container's output was killed" in run.log("a")
    wait_for(lambda: first["Id"] not in str(containers_of(service)))
    run.do("terminate").until("terminated")
    wait_for(lambda: not leftovers(service))


# Only root has a private engine, in whose mount namespace a test may add a disk.
if os.geteuid() == 0:

    def test_a_container_that_fills_the_disk_fails_alone(folder):
        (folder / "data").mkdir()
        engine = shared_engine()
        enter = ["nsenter", "--mount", f"--target={(engine.folder / 'pid').read_text()}"]
        subprocess.run([*enter, "mount", "-t", "tmpfs", "-o", "size=60m", "tmpfs", folder / "data"], check=True)
        with InProcess(folder, enter, DOCKER_HOST=engine.host, DYNWF_MIN_FREE_BYTES="20000000") as service:
            script = "while head -c 1000000 /dev/zero >>big; do sleep 0.02; done"
            assert "the disk is full" in service.run(f'await step.run("a", ws, "{script}", image="{BUSYBOX}")').error()
            assert not leftovers(service)
            service.run(f'await step.run("a", ws, "touch file", image="{BUSYBOX}")').output()
