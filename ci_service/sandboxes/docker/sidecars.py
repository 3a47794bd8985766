"""Service containers: started and waited for before a command, and stopped after it."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Any

from ci_service.errors import Refusal
from ci_service.sandboxes.backend import Sidecar
from ci_service.sandboxes.docker import sdk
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
            problem = _how_it_ended(state)
        elif passed and (sidecar.ready or state.get("Health", {}).get("Status", "healthy") == "healthy"):
            return
        elif time.monotonic() >= deadline:
            problem = f"was not ready after {sidecar.timeout:g} seconds"
        else:
            await asyncio.sleep(pause := min(pause * 1.5, 0.5))
    raise StepFailed(await client.call(lambda api: _explain(api, container, name, problem)))


async def stop_sidecars(client: Client, prefix: str) -> None:
    """Raises if one has exited by itself. That one stays, so that the answer is the same after a restart."""
    found = await client.call(lambda api: api.containers(all=True, filters={"name": prefix}))
    await asyncio.gather(*(client.remove(sidecar["Id"]) for sidecar in found if sidecar["State"] == "running"))

    def check(api: sdk.APIClient) -> None:
        for sidecar in found:
            if sidecar["State"] == "exited":
                problem = f"{_how_it_ended(api.inspect_container(sidecar['Id'])['State'])} while the command ran"
                raise Refusal(_explain(api, sidecar["Id"], sidecar["Names"][0].removeprefix(f"/{prefix}"), problem))

    await client.call(check)


async def _check(client: Client, container: str, argv: list[str], deadline: float) -> bool:
    def begin(api: sdk.APIClient) -> str:
        check = api.exec_create(container, argv, stdout=False, stderr=False)["Id"]
        api.exec_start(check, detach=True)
        return str(check)

    check, pause = await client.call(begin), 0.01
    while (code := (await client.call(lambda api: api.exec_inspect(check)))["ExitCode"]) is None:
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(pause := min(pause * 1.5, 0.2))
    return bool(code == 0)


def _how_it_ended(state: dict[str, Any]) -> str:
    return "ran out of memory" if state["OOMKilled"] else f"exited with code {state['ExitCode']}"


def _explain(api: sdk.APIClient, container: str, name: str, problem: str) -> str:
    log = api.logs(container, tail=_LOG_LINES)[-_LOG_BYTES:].decode(errors="replace").strip()
    return f"the service {name} {problem}; " + (f"its log ends:\n{log}" if log else "its log is empty")
