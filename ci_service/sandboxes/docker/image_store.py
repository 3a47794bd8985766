"""Pulls, builds, pushes and removes the engine's images. Who may do which is decided above it."""

from __future__ import annotations

import base64
import json
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ci_service.sandboxes.docker import sdk
from ci_service.sandboxes.docker.client import Client, EngineRefused, unless_gone
from ci_service.sandboxes.docker.networks import Networks
from ci_service.sandboxes.docker.references import INTERNAL, Reference

DOCKERFILE = ".dynwf.Dockerfile"
"""Its name in a build's context."""

Progress = Callable[[str], None]

_STEP_DONE = re.compile(r" ---> ([0-9a-f]{12})\n")
_LAYER_DONE = re.compile(r"[0-9a-f]{12}: (Pull complete|Already exists)")
_TAR = {"Content-Type": "application/x-tar"}
_CUT_OFF = "the connection to the Docker engine was cut"


@dataclass(frozen=True)
class Login:
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class LocalImage:
    id: str
    triggers: list[str]
    """Its `ONBUILD` instructions."""
    names: list[str] = field(compare=False)


@dataclass(frozen=True)
class Pulled:
    image: LocalImage
    downloaded: bool
    """False if the engine held the id that the registry named, and so asked it for nothing more."""


class ImageStore:
    def __init__(self, client: Client, networks: Networks, memory: int) -> None:
        self._client, self._networks, self._memory = client, networks, memory
        self._built = f"{INTERNAL}/{client.name_for('images')}"

    async def find(self, name: Reference | str) -> LocalImage | None:
        def inspect(api: sdk.APIClient) -> LocalImage | None:
            try:
                image = api.inspect_image(str(name))
            except sdk.NotFound:
                return None
            names = [*(image.get("RepoTags") or ()), *(image.get("RepoDigests") or ())]
            return LocalImage(image["Id"], (image.get("Config") or {}).get("OnBuild") or [], names)

        return await self._client.call(inspect)

    async def find_built(self, run_id: str, key: str) -> LocalImage | None:
        return await self.find(f"{self._built}/{run_id}:{key}")

    async def keep_built(self, run_id: str, key: str, image: str) -> None:
        await self._client.call(lambda api: api.tag(image, f"{self._built}/{run_id}", key))

    async def save(self, image: str, archive: Path) -> None:
        """By its id, so that loading it gives no name to anything."""

        def save(api: sdk.APIClient) -> None:
            with open(archive, "wb") as file:
                file.writelines(api.get_image(image))

        await self._client.call(save)

    async def load(self, archive: Path) -> None:
        with open(archive, "rb") as file:
            async with aclosing(self._client.events("/images/load", {"quiet": 1}, _TAR, file)) as events:
                async for _ in events:
                    pass

    async def pull(self, reference: Reference, login: Login | None, progress: Progress) -> Pulled:
        if not login and reference.host != sdk.INDEX_NAME:
            await self._networks.check_registry(reference.host)
        if reference.is_digest:  # The engine would answer from its own copy of the manifest, whoever fetched that.
            await self._client.call(
                lambda api: api.inspect_distribution(str(reference), _credentials(reference, login))
            )
        query = {"fromImage": reference.repository, "tag": reference.version}
        statuses = await self._transfer("/images/create", query, reference, login, progress)
        if not (any(status.startswith("Status:") for status in statuses) and (image := await self.find(reference))):
            raise EngineRefused(_CUT_OFF)
        return Pulled(image, any(map(_LAYER_DONE.fullmatch, statuses)))

    async def remove_name(self, reference: Reference) -> None:
        def remove(api: sdk.APIClient) -> None:
            with unless_gone():
                api.remove_image(str(reference))

        await self._client.call(remove)

    async def push(self, image: str, reference: Reference, login: Login, progress: Progress) -> str:
        """Returns the digest. The engine pushes only by name, so the name is the image's until then."""
        before = await self.find(reference)

        def restore(api: sdk.APIClient) -> None:
            with unless_gone():
                if api.inspect_image(str(reference))["Id"] == image and not (before and before.id == image):
                    api.remove_image(str(reference))  # Only the name, and the digest that the push added.
            if before:
                api.tag(before.id, reference.repository, reference.version)

        try:
            await self._client.call(lambda api: api.tag(image, reference.repository, reference.version))
            path, query = f"/images/{reference.repository}/push", {"tag": reference.version}
            statuses = await self._transfer(path, query, reference, login, progress)
        finally:
            await self._client.call(restore)
        if not (digest := re.search(r"digest: (sha256:\w+)", "\n".join(statuses))):
            raise EngineRefused(_CUT_OFF)
        return digest[1]

    async def build(
        self,
        run_id: str,
        context: IO[bytes],
        arguments: Mapping[str, str],
        output: Callable[[str], Awaitable[None]],
        *,
        cached: bool,
    ) -> str:
        """Returns the id. What the build leaves, even if it fails, goes with the run's other images."""
        incarnation = await self._client.incarnation()
        network, key, latest = await self._networks.take_routed(), secrets.token_hex(8), None
        query = {
            "t": f"{self._built}/{run_id}:{key}",
            "dockerfile": DOCKERFILE,
            "buildargs": json.dumps(dict(arguments)),
            "networkmode": f"container:{network.container}",
            "nocache": int(not cached),
            "forcerm": 1,
            "memory": self._memory,
            "memswap": self._memory,
        }
        events, refusal = self._client.events("/build", query, _TAR, context), EngineRefused(_CUT_OFF)
        try:
            async with aclosing(events):
                async for event in events:
                    if stage := event.get("aux", {}).get("ID"):
                        await self.keep_built(run_id, secrets.token_hex(8), stage)
                    if done := _STEP_DONE.fullmatch(text := event.get("stream", "")):
                        latest = done[1]
                    if not text.startswith("Successfully tagged"):
                        await output(text)
        except EngineRefused as error:
            refusal = error
        finally:
            self._networks.discard(*network.containers)
            if latest:
                with suppress(EngineRefused):
                    await self.keep_built(run_id, secrets.token_hex(8), latest)
        if not (image := await self.find_built(run_id, key)):
            await self._client.check_same(incarnation)
            raise refusal
        return image.id

    async def runs_with_images(self) -> set[str]:
        return {tag.rpartition(":")[0].rpartition("/")[2] for tag in await self._built_tags("*")}

    async def remove_built(self, run_id: str) -> None:
        """An image that another run built too keeps that run's tags, and so stays."""
        tags = await self._built_tags(run_id)

        def remove(api: sdk.APIClient) -> None:
            for tag in tags:
                with unless_gone():
                    api.remove_image(tag)

        if tags:
            await self._client.call(remove)

    async def _built_tags(self, run_id: str) -> list[str]:
        if not self._client.ever_used:
            return []
        images = await self._client.call(lambda api: api.images(filters={"reference": f"{self._built}/{run_id}"}))
        start = f"{self._built}/" if run_id == "*" else f"{self._built}/{run_id}:"
        return [tag for image in images for tag in image["RepoTags"] or () if tag.startswith(start)]

    async def _transfer(
        self, path: str, query: dict[str, Any], reference: Reference, login: Login | None, progress: Progress
    ) -> list[str]:
        """Reports each layer's changes of state, and each quarter of its bytes."""
        credentials = _credentials(reference, login)
        headers = {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(credentials).encode()).decode()}
        seen: dict[str, None] = {}
        async with aclosing(self._client.events(path, query, headers)) as events:
            async for event in events:
                line = ": ".join(filter(None, [event.get("id"), event.get("status")]))
                if total := (detail := event.get("progressDetail") or {}).get("total"):
                    line += f" {min(4, detail.get('current', 0) * 4 // total) * 25}% of {total / 1e6:.1f} MB"
                if line and line not in seen:
                    seen[line] = None
                    progress(line)
        return list(seen)


def _credentials(reference: Reference, login: Login | None) -> dict[str, str]:
    """Never empty, or the SDK might fall back on those of the service's user."""
    return {**(vars(login) if login else {}), "serveraddress": reference.host}
