"""Starts a service container, and waits until it can be used."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import docker

from ci_service.sandboxes.backend import Sidecar
from ci_service.sandboxes.docker.client import Client, EngineRefused
from ci_service.sandboxes.docker.containers import as_argv
from dynwf import StepFailed

_LOG_LINES, _LOG_BYTES = 30, 2000


async def start_sidecar(client: Client, container: str, config: Any, name: str, sidecar: Sidecar) -> None:
    try:
        await client.call(lambda api: api.start(api.create_container_from_config(config, container)["Id"]))
    except EngineRefused as error:
        raise StepFailed(f"the service {name} could not start: {error}") from None
    deadline, pause, problem = time.monotonic() + sidecar.timeout, 0.02, None
    while problem is None:
        passed = False
        with suppress(EngineRefused):  # It has just exited, which its state will show.
            passed = not sidecar.ready or await _check(client, container, as_argv(sidecar.ready), deadline)
        state = (await client.call(lambda api: api.inspect_container(container)))["State"]
        if not state["Running"]:
            problem = "ran out of memory" if state["OOMKilled"] else f"exited with code {state['ExitCode']}"
        elif passed and (sidecar.ready or state.get("Health", {}).get("Status", "healthy") == "healthy"):
            return
        elif time.monotonic() >= deadline:
            problem = f"was not ready after {sidecar.timeout:g} seconds"
        else:
            await asyncio.sleep(pause := min(pause * 1.5, 0.5))
    log = await client.call(lambda api: _end_of_log(api, container))
    raise StepFailed(f"the service {name} {problem}; " + (f"its log ends:\n{log}" if log else "its log is empty"))


async def _check(client: Client, container: str, argv: list[str], deadline: float) -> bool:
    def begin(api: docker.APIClient) -> str:
        check = api.exec_create(container, argv, stdout=False, stderr=False)["Id"]
        api.exec_start(check, detach=True)
        return str(check)

    check, pause = await client.call(begin), 0.01
    while (code := (await client.call(lambda api: api.exec_inspect(check)))["ExitCode"]) is None:
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(pause := min(pause * 1.5, 0.2))
    return bool(code == 0)


def _end_of_log(api: docker.APIClient, container: str) -> str:
    return api.logs(container, tail=_LOG_LINES)[-_LOG_BYTES:].decode(errors="replace").strip()
