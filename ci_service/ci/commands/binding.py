"""`run_in_sandbox` and `read_file`: on the files that a step should see, with the secrets that its run may have."""

import dataclasses
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from ci_service.ci.builds import BuildRecord
from ci_service.ci.caches.store import CacheStore
from ci_service.ci.commands.caching import Caching
from ci_service.ci.commands.call import Call
from ci_service.ci.commands.executions import Executions
from ci_service.ci.commands.options import Options
from ci_service.ci.commands.placement import Placement
from ci_service.ci.commands.results import report_failure
from ci_service.ci.commands.step_files import StepFiles
from ci_service.ci.outputs.collecting import Outputs
from ci_service.ci.reports.command_tokens import CommandTokens
from ci_service.ci.secrets.run_secrets import RunSecrets
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.engine.json_values import check_size
from ci_service.engine.slots import FairSlots
from ci_service.errors import Invalid
from ci_service.sandboxes.backend import Command, CommandLost, Running, Sidecar
from ci_service.sandboxes.backends import Backends
from ci_service.sandboxes.masking import Masker
from ci_service.settings import Settings
from ci_service.threads import in_thread
from ci_service.workspaces.layers.files import Files, inside_ci
from ci_service.workspaces.store import Workspaces
from ci_service.workspaces.views import View
from dynwf import CommandResult, Image, Interrupted, Workspace
from dynwf.durations import to_seconds

ResolveImage = Callable[[Attempt, str | Image], Awaitable[str]]


@dataclass(frozen=True)
class Machine:
    """What all runs' commands share."""

    settings: Settings
    workspaces: Workspaces
    backends: Backends
    executions: Executions
    caches: CacheStore
    slots: FairSlots
    outputs: Outputs
    tokens: CommandTokens
    placement: Placement


class Commands:
    def __init__(
        self, build: BuildRecord, machine: Machine, files: StepFiles, secrets: RunSecrets, resolve_image: ResolveImage
    ) -> None:
        self._build, self._machine, self._files, self._secrets = build, machine, files, secrets
        self._resolve_image = resolve_image
        self._workspaces, self._executions = machine.workspaces, machine.executions
        self._caching = Caching(machine.caches, machine.workspaces, machine.backends, files, secrets)

    @exposed
    async def read_file(self, attempt: Attempt, ws: Workspace, path: str) -> str:
        def read(files: Files) -> bytes:
            entry = files.find(inside_ci(path))
            if entry is None or not entry.is_file:
                raise Invalid(f"{path!r:.200} is not a file that this step sees")
            check_size(entry.status.st_size, path, self._machine.settings.max_value_bytes)
            with open(entry.sources[0], "rb") as file:
                return file.read()

        async with self._files.open(attempt, ws) as files:
            data = await in_thread(partial(read, files))
        masker = Masker(await self._secrets.masked())
        return (masker.feed(data) + masker.finish()).decode("utf-8-sig", errors="replace")

    @exposed
    async def run(self, attempt: Attempt, ws: Workspace, command: str | list[str], options: Options) -> CommandResult:
        if not command:
            raise Invalid("the command is empty")
        await self._machine.placement.settle(attempt, self._build, options.runs_on)
        limits = options.limits(self._machine.settings)
        request = Command(command, options.env, limits, options.cwd, options.network, tools=options.tools)
        covered = {"env", "cwd", "ok_codes", "secrets", "network", "services", "cache_version", "plain_copy"}
        recipe = repr([command, options.model_dump(include=covered | {"github_token", "tools"})])
        name = attempt.lasting_name(hashlib.sha256(f"{ws.id} {options.image} {recipe}".encode()).hexdigest()[:8])
        call = Call(attempt, name, self._files.checkout(ws), self._files.stack(attempt), options, request, recipe)
        where = {"workspace": ws.id, "sha": ws.sha, "cwd": options.cwd, "in_docker": options.image is not None}
        attempt.step.command = {"argv": command, **options.model_dump(include={"env", "network", "tools"}), **where}
        kept = attempt.next_layers()
        try:
            async with self._executions.holding(self._build.repo.id, name):
                result, limit = await self._result(call)
        finally:
            if options.github_token and not attempt.detached:
                await self._machine.tokens.take_back(self._build, name)
        await self._workspaces.copies.save(attempt, result._layers)
        (kept if result.ok or not options.check else attempt.failed_layers).extend(result._layers)
        attempt.ran_command(cached=result.cached)
        if options.artifacts or options.junit:
            await self._collect(call, result)
        if not result.ok:
            report_failure(attempt, command, options, limits, result, limit)
        return result

    async def _collect(self, call: Call, result: CommandResult) -> None:
        await self._files.bring(call.attempt, call.checkout, call.stack)
        async with self._workspaces.reading(call.checkout, [*call.stack, *result._layers]) as files:
            await self._machine.outputs.collect(
                call.attempt,
                self._build,
                files,
                sha=call.checkout.sha,
                artifacts=call.options.artifacts,
                junit=call.options.junit,
                ok=result.ok,
                masked=await self._secrets.masked(),
            )

    async def _result(self, call: Call) -> tuple[CommandResult, str | None]:
        attempt = call.attempt
        # Nothing may be awaited between finding a command and following it, or a cancel would leave it running.
        await self._with_images(call)
        await self._secrets.masked()
        try:
            if found := await self._executions.find(call.name):
                attempt.unaccounted.discard(call.name)
                return await self._take_up(call, *found)
        except CommandLost:
            await self._executions.clear(call.name)
        if call.name in attempt.step.logged:
            attempt.note("the command was lost while the service was down")
        if call.name in attempt.step.unsafe or (attempt.unaccounted and call.is_unsafe):
            raise Interrupted("a command with secrets or an environment was cut off; check whether it took effect")
        attempt.forget_log(call.name)
        try:
            return await self._run_anew(call)
        except CommandLost as lost:
            if attempt.step.unsafe:
                raise Interrupted(
                    f"{lost}; the step had secrets or an environment, so check whether it took effect"
                ) from None
            raise

    async def _take_up(self, call: Call, view: View, running: Running | None) -> tuple[CommandResult, str | None]:
        if view.masks != sorted(self._secrets.versions) and call.name in call.attempt.step.logged:
            call.attempt.note("the repo's secrets have changed, so this command's output follows again from its start")
            call.attempt.forget_log(call.name)
            view.masks = sorted(self._secrets.versions)
            self._executions.views.save(view)
        self._machine.slots.take(self._build.repo.scope)
        try:
            return await self._finish(call, view, running, resumed=True)
        finally:
            self._machine.slots.release(self._build.repo.scope)

    async def _with_images(self, call: Call) -> None:
        if call.options.image is not None:
            # One that began before a restart keeps its images, whatever the registry says now.
            services, begun = {}, view.images if (view := self._executions.views.find(call.name)) else {}
            for name, service in call.options.services.items():
                try:
                    timeout = to_seconds(service.timeout)
                except ValueError as error:
                    raise Invalid(f"the timeout of the service {name!r}: {error}") from None
                image = begun.get(name) or await self._resolve_image(call.attempt, service.image)
                services[name] = Sidecar(image, service.env, service.ready, service.command, timeout)
            image = begun.get("") or await self._resolve_image(call.attempt, call.options.image)
            call.command = dataclasses.replace(call.command, image=image, services=services)

    async def _run_anew(self, call: Call) -> tuple[CommandResult, str | None]:
        attempt, options, views = call.attempt, call.options, self._executions.views
        if options.inputs is None:
            await self._files.bring(attempt, call.checkout, call.stack)
            async with attempt.slot(self._machine.slots):
                restored = await self._caching.restore_folders(call, call.stack)
                view = await views.open(call.name, call.checkout, [*call.stack, *restored], copy=options.plain_copy)
                view.restored = restored
                run = {"DYNWF_RUN_ID": self._build.run_id, "DYNWF_SHA": call.checkout.sha, "DYNWF_REF": self._build.ref}
                return await self._finish(call, view, await self._start(call, view, run))
        found = await self._caching.look_up(call, options.inputs, views)
        if isinstance(found, CommandResult):
            return found, None
        async with attempt.slot(self._machine.slots):
            return await self._finish(call, found, await self._start(call, found, {}))

    async def _secrets_for(self, call: Call) -> dict[str, str]:
        environment = call.attempt.step.environment
        secrets = await self._secrets.values(call.options.secrets, environment)
        if call.options.github_token:
            secrets |= await self._secrets.github_token(call.name, call.options.github_token, environment)
        return secrets

    async def _start(self, call: Call, view: View, about_run: dict[str, str]) -> Running:
        await self._executions.make_way(call.attempt, self._build.repo.id)
        secrets = await self._secrets_for(call)
        view.masks, view.saves_folders = sorted(self._secrets.versions), call.carries
        if call.is_unsafe:
            await call.attempt.mark_unsafe(call.name)
        command = dataclasses.replace(call.command, env={**about_run, **call.options.env, **secrets})
        return await self._executions.start(call.attempt, view, command)

    async def _finish(
        self, call: Call, view: View, running: Running | None, *, resumed: bool = False
    ) -> tuple[CommandResult, str | None]:
        options, masked = call.options, await self._secrets.masked()
        ending, capture = await self._executions.finish(
            call.attempt, view, running, masked, options.grace, resumed=resumed
        )
        ok, layers = ending.code in options.ok_codes, [*([] if view.cache_key else view.restored), *ending.layers]
        call.attempt.engine.observer.command_ended(ending.duration, ok=ok, in_docker=view.container)
        result = CommandResult(ending.code, ok, capture.tail, ending.duration, _stdout=capture.stdout, _layers=layers)
        if ok and (options.caches or view.cache_key):
            result = await self._caching.keep(call, view, result, ending.layers)
        return result, ending.limit
