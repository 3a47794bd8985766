"""Runs a command in a container, on the same layers as the subprocess sandbox."""

from __future__ import annotations

import asyncio
import os
import re
import subprocess
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from ci_service.errors import Invalid, SetupError
from ci_service.sandboxes import spool
from ci_service.sandboxes.backend import Command, Mount, Running
from ci_service.sandboxes.docker import containers, pump, sdk
from ci_service.sandboxes.docker.client import FOLDER_LABEL, SERVICE_LABEL, Client, EngineRefused, unless_gone
from ci_service.sandboxes.docker.holders import Network
from ci_service.sandboxes.docker.image_store import ImageStore
from ci_service.sandboxes.docker.networks import Networks
from ci_service.sandboxes.docker.running import Container, launch, pump_gone
from ci_service.sandboxes.docker.sidecars import start_sidecar, stop_sidecars
from ci_service.sandboxes.docker.tools import Tools
from ci_service.settings import Settings

# It marks a folder that has had a container, and lists those that hold its networks.
_MARK = "docker"
_HANDED_OVER = "handed-over"
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


class Docker:
    def __init__(self, settings: Settings, work: Path, host: str | None = None) -> None:
        self._settings, self._work, self._tools = settings, work, Tools()
        self._client = Client(work, host)
        self._networks = Networks(self._client, self._tools, settings)
        self.images = ImageStore(self._client, self._networks, settings.command_memory_bytes)
        self._borrowed: dict[str, Network] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def close(self) -> None:
        """Commands go on running."""
        await self._networks.close()
        await self._client.close()

    async def start(self, command: Command, mount: Mount) -> Running:
        async with self._turn(mount.folder):
            return await self._start(command, mount)

    async def _start(self, command: Command, mount: Mount) -> Running:
        folder, name = self._work / mount.folder, self._client.name_for(mount.folder)
        for service in command.services:
            if not _HOST_NAME.fullmatch(service):
                raise Invalid(f"a service's name must be usable as a host name, unlike {service!r:.200}")
        try:
            network = await self._surround(command, mount.folder)
            labels, env = self._labels(mount.folder), self._settings.command_env
            config = containers.command_config(command, mount, self._work, env, labels, network)
            await self._client.call(lambda api: launch(api, name, config, folder, command.limits.log_bytes))
        except Exception as error:
            with suppress(SetupError):
                await self._remove(mount.folder)
            if isinstance(error, EngineRefused):
                raise SetupError(f"Docker could not start the command: {error}") from None
            raise
        return self._running(mount.folder)

    async def attach(self, folder: str) -> Running | None:
        if not (self._work / folder / _MARK).exists():
            return None
        if (self._work / folder / pump.ALIVE).exists() and await self._client.call(partial(self._began, folder)):
            return self._running(folder)
        await self.remove(folder)
        # So that the command can be started here after all.
        await pump_gone(self._work / folder)
        for name in (pump.ALIVE, spool.NAME, _HANDED_OVER):
            (self._work / folder / name).unlink(missing_ok=True)
        return None

    async def remove(self, folder: str) -> None:
        async with self._turn(folder):
            await self._remove(folder)

    async def _remove(self, folder: str) -> None:
        try:
            holders = (mark := self._work / folder / _MARK).read_text().split()
        except FileNotFoundError:
            return
        await asyncio.gather(*map(self._client.remove, await self._containers_of(folder)))
        await self._hand_over(folder)
        containers.short_path(self._work, folder).unlink(missing_ok=True)
        mark.unlink(missing_ok=True)
        if network := self._borrowed.pop(folder, None):
            await self._networks.give_back(network)
        else:
            await asyncio.gather(*map(self._client.remove, holders))

    async def sweep(self, folders_in_use: Callable[[], Collection[str]]) -> None:
        """Removes what this data folder's other commands, and its earlier processes, left in the engine."""
        if not self._client.ever_used:
            return
        ours = {"label": [f"{SERVICE_LABEL}={self._client.labels[SERVICE_LABEL]}"]}
        found = await self._client.call(lambda api: api.containers(all=True, filters=dict(ours)))
        in_use = set(folders_in_use())  # Only now, or a command that has just started would be missing.
        marks = (self._work / folder / _MARK for folder in in_use)
        needed = {holder for mark in marks if mark.exists() for holder in mark.read_text().split()}
        for container in found:
            labels = container["Labels"]
            if folder := labels.get(FOLDER_LABEL):
                if folder in in_use:
                    continue
                await self.remove(folder)
            elif container["Id"] in needed or self._networks.may_use(container):
                continue
            await self._client.remove(container["Id"])

        def remove_volumes(api: sdk.APIClient) -> None:
            for volume in api.volumes({**ours, "dangling": True})["Volumes"] or ():
                if volume["Labels"].get(FOLDER_LABEL) not in in_use:
                    with unless_gone():
                        api.remove_volume(volume["Name"])

        await self._client.call(remove_volumes)

    def _turn(self, folder: str) -> asyncio.Lock:
        """Or a network could be given back twice, or while a container is about to join it."""
        return self._locks.setdefault(folder, asyncio.Lock())

    def _labels(self, folder: str) -> dict[str, str]:
        return {**self._client.labels, FOLDER_LABEL: folder}

    def _running(self, folder: str) -> Container:
        return Container(
            self._client, self._client.name_for(folder), self._work / folder, partial(self._finish, folder)
        )

    async def _surround(self, command: Command, folder: str) -> Network | None:
        """Gives the command its network, with its services ready there."""
        path = self._work / folder
        await self._client.call(
            lambda _: None
        )  # With no engine, the folder gets no mark, and needs none to be removed.
        (path / _MARK).write_text("")
        if command.services:
            networks = await self._networks.take_joined(1 + len(command.services), way_out=command.network)
        elif command.network:
            networks = [await self._networks.take()]
            self._borrowed[folder] = networks[0]
        else:
            return None
        (path / _MARK).write_text("\n".join(network.container for network in networks))
        of_service = dict(zip(command.services, networks[1:], strict=True))
        containers.write_network_files(path, networks[0], of_service)
        try:
            async with asyncio.TaskGroup() as starts:
                for name, sidecar in command.services.items():
                    config = containers.sidecar_config(
                        sidecar, command.limits, path, self._labels(folder), of_service[name]
                    )
                    container = f"{self._client.name_for(folder)}-{name}"
                    starts.create_task(start_sidecar(self._client, container, config, name, sidecar))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        return networks[0]

    def _began(self, folder: str, api: sdk.APIClient) -> bool:
        try:
            if api.inspect_container(name := self._client.name_for(folder))["State"]["Status"] != "created":
                return True
        except sdk.NotFound:
            return True  # Someone has removed it, so it may have.
        try:
            api.remove_container(name, v=True)
        except sdk.APIError:
            return True  # The engine was still acting on the request to start it.
        return False

    async def _containers_of(self, folder: str) -> list[str]:
        labels = [f"{name}={value}" for name, value in self._labels(folder).items()]
        found = await self._client.call(lambda api: api.containers(all=True, filters={"label": labels}))
        return [container["Id"] for container in found]

    async def _finish(self, folder: str) -> None:
        async with self._turn(folder):
            if not (mark := self._work / folder / _MARK).exists():
                return  # It was removed while it ran.
            try:
                if len(mark.read_text().split()) > 1:
                    await stop_sidecars(self._client, f"{self._client.name_for(folder)}-")
            finally:
                await self._hand_over(folder)

    async def _hand_over(self, folder: str) -> None:
        """Gives what root wrote to the commands' user, who owns the folder. It also takes away set-user-id bits."""
        path = self._work / folder
        if (path / _HANDED_OVER).exists() or not (path / "work/work").exists():
            return

        def chown(api: sdk.APIClient) -> None:
            if os.geteuid() == 0:
                user = self._settings.sandbox_uid
                subprocess.run(["chown", "-hR", f"{user}:{user}", path / "upper"], check=True)
                return
            container = self._tools.create(
                api,
                ["/bin/chown", "-hR", "--reference=/folder", "/folder/upper", "/folder/work"],
                self._labels(folder),
                NetworkMode="host",  # The quickest to start.
                CapAdd=["CHOWN", "DAC_OVERRIDE", "FOWNER"],
                Mounts=[containers.bind(path, "/folder", read_only=False)],
            )
            api.start(container)
            if api.wait(container)["StatusCode"]:
                raise SetupError("the files that the container wrote could not be given to the service's user")

        await self._client.call(chown)
        with suppress(OSError):  # The disk may be full.
            (path / _HANDED_OVER).touch()
