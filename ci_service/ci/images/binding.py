"""One run's images: those that its commands name, and `build_image`."""

import hashlib
import re
import tempfile
from typing import IO

from ci_service.ci.builds import BuildRecord
from ci_service.ci.commands.placement import Placement
from ci_service.ci.commands.step_files import StepFiles
from ci_service.ci.images.build_context import BuildContext
from ci_service.ci.images.library import ImageLibrary
from ci_service.ci.secrets.run_secrets import RunSecrets
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.engine.slots import FairSlots
from ci_service.errors import Invalid
from ci_service.sandboxes.docker.client import EngineRefused
from ci_service.sandboxes.docker.dockerfile import check_trigger, pin_images
from ci_service.sandboxes.docker.references import Reference
from ci_service.sandboxes.masking import Masker
from ci_service.settings import Settings
from ci_service.threads import in_thread
from dynwf import Image, StepFailed, Workspace
from dynwf.errors import PassingFault

_ID = re.compile(r"sha256:([0-9a-f]{64})")
_PASSING = re.compile(r"(?i)timeout|connection reset|unexpected EOF|toomanyrequests|status:? 5\d\d|was cut")


class Images:
    def __init__(
        self,
        build: BuildRecord,
        library: ImageLibrary,
        files: StepFiles,
        secrets: RunSecrets,
        slots: FairSlots,
        settings: Settings,
        placement: Placement,
    ) -> None:
        self._build, self._library, self._store, self._files = build, library, library.store, files
        self._secrets, self._slots, self._settings = secrets, slots, settings
        self._placement = placement
        self._pulled: dict[Reference, str] = {}

    async def resolve(self, attempt: Attempt, image: str | Image) -> str:
        """Returns the id. A tag that an awaited step has built means that image."""
        name = image.id if isinstance(image, Image) else image
        if isinstance(image, Image) or _ID.fullmatch(name):
            if not ((digits := _ID.fullmatch(name)) and await self._library.has_built(attempt, digits[1])):
                raise Invalid(f"the image {name:.200} was not built by this run, or has been removed")
            return name
        reference = Reference.parse(name)
        for mark in reversed(self._files.stack(attempt)):
            if mark.startswith(prefix := _mark(reference, "")):
                return await self.resolve(attempt, mark.removeprefix(prefix))
        if reference not in self._pulled:
            try:
                self._pulled[reference] = await self._library.get(self._build, reference, attempt.note)
            except EngineRefused as error:
                raise _failure(f"the image {name} could not be pulled", error) from None
        return self._pulled[reference]

    @exposed
    async def build(
        self,
        attempt: Attempt,
        ws: Workspace,
        tag: str,
        dockerfile: str,
        context: str,
        build_args: dict[str, str],
        push: bool,
    ) -> Image:
        if (reference := Reference.parse(tag)).is_digest:
            raise Invalid(f"an image is built under a tag, not a digest as in {tag}")
        await self._placement.settle(attempt, self._build, None)
        login = await self._library.registries.for_push(self._build, reference.host) if push else None
        triggers: list[str] = []
        with tempfile.TemporaryFile(dir=self._settings.data) as archive:
            async with self._files.open(attempt, ws) as files:
                source = await in_thread(lambda: BuildContext(files, context, dockerfile))
                pinned = await pin_images(
                    source.dockerfile,
                    build_args,
                    lambda name: self._base(attempt, name, triggers),
                    _cache_of(self._build),
                )
                await in_thread(lambda: source.write(archive, pinned))
            async with attempt.slot(self._slots):
                # Triggers run before the step that keeps one ref's cache from another's.
                image = await self._build_from(attempt, archive, tag, build_args, cached=not triggers)
        await self._library.keep_built(attempt, image.removeprefix("sha256:"))
        attempt.next_layers().append(_mark(reference, image))
        try:
            return Image(image, tag, await self._library.push(image, reference, login, attempt.note) if login else None)
        except EngineRefused as error:
            raise _failure(f"the image {tag} could not be pushed", error) from None

    async def _base(self, attempt: Attempt, name: str, triggers: list[str]) -> str:
        image = await self._store.find(id := await self.resolve(attempt, name))
        for trigger in image.triggers if image else ():
            check_trigger(trigger)
            triggers.append(trigger)
        return id

    async def _build_from(
        self, attempt: Attempt, archive: IO[bytes], tag: str, arguments: dict[str, str], *, cached: bool
    ) -> str:
        secrets, limit, logged = await self._secrets.masked(), self._settings.max_log_bytes, 0
        masker = Masker(secrets)

        async def log(data: bytes) -> None:
            nonlocal logged
            if data and logged < limit:
                await attempt.log("image", data[: limit - logged], 0)
                if (logged := logged + len(data)) >= limit:
                    attempt.note(f"the build's log is cut here, at {limit} bytes (DYNWF_MAX_LOG_BYTES)")

        try:
            return await self._store.build(
                self._build.run_id,
                archive,
                arguments,
                lambda text: log(masker.feed(text.encode(errors="replace"))),
                cached=cached,
            )
        except EngineRefused as error:
            cause = (apart := Masker(secrets)).feed(str(error).encode(errors="replace")) + apart.finish()
            raise StepFailed(f"the image {tag} could not be built: {cause.decode(errors='replace')}") from None
        finally:
            await log(masker.finish())


def _cache_of(build: BuildRecord) -> str:
    return hashlib.sha256(f"{build.repo.id} {build.from_fork} {build.ref}".encode()).hexdigest()[:32]


def _mark(reference: Reference, image: str) -> str:
    """Journaled among a step's layers, so that a tag, like a file, is seen only by the steps that await it."""
    return f"tag {reference} {image}"


def _failure(what: str, error: EngineRefused) -> StepFailed:
    return (PassingFault if _PASSING.search(str(error)) else StepFailed)(f"{what}: {error}")
