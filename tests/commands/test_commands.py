"""`run_in_sandbox`: its options, its result and its log."""

from pathlib import Path

import pytest

from tests.support.services import InProcess
from tests.support.waiting import wait_for


def test_a_result_describes_the_command(either_user):
    run = either_user.run("""
        result = await step.run("a", ws, "echo out; sleep 0.1; echo err > /dev/stderr; exit 2", ok_codes=[0, 2])
        return [result.exit_code, result.ok, result.stdout, result.tail, result.duration >= 0.1, result.cached]
    """)
    assert run.output() == [2, True, "out\n", "out\nerr\n", True, False]
    assert run.log("a") == "out\nerr\n"


def test_a_list_is_an_argv_and_a_string_is_strict_bash(service):
    run = service.run("""
        argv = await step.run("argv", ws, ["echo", "$HOME; x"])
        piped = await step.run("pipe", ws, "false | true; echo carried on", check=False)
        missing = await step.run("missing", ws, ["no-such-program"], check=False)
        return [argv.stdout, piped.exit_code, piped.stdout, missing.exit_code, "no-such-program" in missing.tail]
    """)
    assert run.output() == ["$HOME; x\n", 1, "", 127, True]
    assert "an allowed failure" in run.log("pipe")


def test_variables_and_folders(service):
    project = service.project(
        'return (await step.run("a", ws, "echo $PWD $HOME $CI $DYNWF_RUN_ID $DYNWF_SHA $DYNWF_REF $X", cwd="a b", env={"X": "é"})).stdout',
        {"a b/file": ""},
    )
    run = project.push()
    assert run.output() == f"/ci/workspace/a b /ci/home true {run.id} {project.sha} refs/heads/main é\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ('"true", cwd="../home"', "inside the workspace"),
        ('"true", env={"A": "x\\0--bind"}', "NUL"),
        ('"true", env={"A": 1}', "options.env.A: Input should be a valid string"),
        ('"true", secrets=1', "options.secrets: Input should be a valid list"),
        ('"true", secrets="KEY"', "KEY"),
        ('"true", env={"PATH": "bin:${PATH}"}', "`env` is not expanded"),
        ('"true", tools={"python": 3.10}', "options.tools.python: Input should be a valid string"),
        ('"true", tools={"../x": "1"}', "options.tools"),
        ('"true", tools={"node": "22"}, image="node"', "cannot go with an `image`"),
        ('"true", timeout_minutes=1', "the options are retries, timeout, "),
        ('"true", colour=True', "unknown command option 'colour'"),
        ("[]", "the command is empty"),
        ('"true", env={"BIG": "x" * 2**17}', "the variable BIG is over"),
        ('"x" * 200_000', "Argument list too long"),
    ],
)
def test_bad_arguments_are_named(service, arguments, complaint):
    error = service.run(f'await step.run("a", ws, {arguments})').error()
    assert error.startswith(".dynwf/ci.py:7: ") and complaint in error


def test_an_indented_script_may_hold_a_here_document_and_one_name_is_a_list(service):
    script = "\n    cat > kept <<END\n      two\n    END\n    cat \\\n      kept\n    false\n"
    run = service.run(f'await step.run("a", ws, {script!r}, artifacts="kept")')
    assert "`cat > kept <<END; two; END; cat kept; false` exited" in run.error() and run.log("a").startswith("  two\n")
    assert service.http.get(f"{run.api}/artifacts/kept").text == "  two\n"


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("PATH=/nowhere sudo apt-get install thing", "cannot change the machine"),
        ("touch /usr/thing", "cannot change the machine"),
        ("echo a=1 >> $GITHUB_OUTPUT", "only GitHub Actions"),
        ("echo ${{ github.sha }}", "only GitHub Actions"),
        ("echo pyenv: python3.9: command not found; false", "tools="),
    ],
)
def test_a_habit_from_elsewhere_gets_advice(service, script, advice):
    run = service.run(f'await step.run("a", ws, {script!r})')
    assert run.error() and advice in run.log("a")


def test_a_join_inside_a_join_is_summarised_and_fails_in_a_step(service):
    run = service.run("""
        cells = lambda script: step.all(self=step.run(script, ws, script))
        try:
            await step.all(good=cells("true"), bad=cells("false"))
        except StepFailed as error:
            print(summarise(**error.results))
            raise
    """)
    run.error()
    assert "| good / self | ✅ passed" in run.log() and "| bad / self | ❌ exit code 1" in run.log()
    wait_for(
        lambda: any(each["state"] == "failure" and run.id in each["target_url"] for each in service.github.statuses)
    )


def test_a_branchs_failed_clean_up_does_not_hide_what_failed_first(service):
    run = service.run("""
        async def branch():
            try:
                await step.run("test", ws, "exit 1")
            finally:
                await step.run("clean", ws, "exit 2")

        await step.all(branch=branch())
    """)
    assert run.error().endswith("branch: `exit 1` exited with code 1, and then `exit 2` exited with code 2")


def test_a_command_has_devices_terminals_and_shared_memory(either_user):
    script = (
        "echo x > /dev/null; head -c 1 /dev/urandom > /dev/shm/x; cat <(echo hi); python3 -c 'import os; os.openpty()'"
    )
    run = either_user.run(
        f'await step.run("a", ws, {script!r})\nreturn (await step.run("b", ws, "ls /dev/shm")).stdout'
    )
    assert run.output() == "" and run.log("a") == "hi\n"


def test_a_made_up_workspace_is_refused(service):
    run = service.run('await step.run("a", Workspace("00000000", change.repo, "1" * 40), "true")')
    assert "has no commit 1111" in run.error()


def test_output_is_streamed_while_the_command_runs(service):
    run = service.run("""
        task = asyncio.create_task(step.run("a", ws, "printf early; sleep 600"))
        await step.wait_for_event("seen", type="seen")
        task.cancel()
    """)
    assert run.until_logged("early").step("a")["status"] == "running"
    run.send("seen").output()


def test_a_command_ends_with_its_main_process(either_user):
    assert (
        either_user.run('return (await step.run("a", ws, "setsid sleep 600 & echo done")).stdout').output() == "done\n"
    )


def test_a_command_that_ignores_sigterm_is_killed_after_its_grace(either_user):
    run = either_user.run("""await step.run("a", ws, "trap '' TERM; sleep 600", timeout=1, grace=0.2)""")
    assert "StepTimeout" in run.error()


def test_stdout_is_whole_or_refused(service):
    run = service.run("""
        whole = await step.run("fits", ws, "head -c 262144 /dev/zero")
        large = await step.run("large", ws, "head -c 262145 /dev/zero; echo end")
        try:
            large.stdout
        except ValueError as error:
            return [len(whole.stdout), str(error), large.tail[-4:]]
    """)
    size, complaint, tail = run.output()
    assert (size, tail) == (262144, "end\n") and "256 KiB" in complaint


def test_a_long_log_keeps_its_start_and_end(start):
    run = start(max_log_bytes=10_000).run('await step.run("a", ws, "seq 100000")')
    run.output()
    printed, log = "".join(f"{n}\n" for n in range(1, 100_001)), run.log("a")
    cut = f"\ndynwf: {len(printed) - 10_000} bytes are cut here, to keep within DYNWF_MAX_LOG_BYTES\n"
    assert log == printed[:5000] + cut + printed[-5000:]


def test_a_huge_line_is_logged_whole_in_flat_memory(folder):
    with InProcess(folder) as service:

        def peak_after(size):
            run = service.run(f"""await step.run("a", ws, "head -c {size} /dev/zero | tr '\\\\0' x")""")
            run.output()
            status = Path(f"/proc/{service.process.pid}/status").read_text()
            return run, int(status.split("VmHWM:")[1].split()[0]) * 1024

        (_, before), (run, after) = peak_after(5_000_000), peak_after(50_000_000)
        assert after - before < 35_000_000
        assert run.log("a").count("x") == 50_000_000


def test_a_program_inside_a_script_gets_its_grace(service):
    body = """
        task = asyncio.create_task(step.run("deploy", ws, "bash deploy.sh; echo after"))
        await step.wait_for_event("stop", type="stop")
        task.cancel()
    """
    run = service.run(body, {"deploy.sh": "trap 'sleep 0.3; echo cleaned; exit' TERM; echo up; sleep 600 & wait"})
    run.until_logged("up").send("stop").output()
    assert run.log("deploy") == "up\ncleaned\n"


def test_a_command_ignores_no_signal_that_the_service_was_made_to(start):
    service = start(InProcess, wrapper=("sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "sh"))
    run = service.run('return (await step.run("a", ws, ["grep", "SigIgn", "/proc/self/status"])).stdout')
    assert int(run.output().split()[1], 16) % 2**31 == 0  # The C library keeps the next two for itself.
