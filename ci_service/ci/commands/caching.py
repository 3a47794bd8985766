"""What `inputs=` and `caches=` do before a run's command starts, and after it has passed."""

from collections.abc import Sequence
from functools import partial

from ci_service.ci.caches.folders import CarriedFolders
from ci_service.ci.caches.inputs import CachedCommands, Inputs, earlier_layers
from ci_service.ci.caches.store import CacheStore
from ci_service.ci.commands.call import Call
from ci_service.ci.commands.step_files import StepFiles
from ci_service.ci.secrets.run_secrets import RunSecrets
from ci_service.sandboxes.backends import Backends
from ci_service.threads import in_thread
from ci_service.workspaces.layers.stacks import is_tracked
from ci_service.workspaces.store import Workspaces
from ci_service.workspaces.views import View, Views
from dynwf import CommandResult


class Caching:
    def __init__(
        self, store: CacheStore, workspaces: Workspaces, backends: Backends, files: StepFiles, secrets: RunSecrets
    ) -> None:
        self._store, self._workspaces, self._backends = store, workspaces, backends
        self._files, self._secrets = files, secrets
        self._cached = CachedCommands(store, workspaces)

    async def look_up(self, call: Call, given: Sequence[str | CommandResult], views: Views) -> CommandResult | View:
        """The cached result, or else a view that holds only the given inputs, for the command to run in."""
        attempt, options = call.attempt, call.options
        earlier, patterns = earlier_layers(given, call.stack), [item for item in given if isinstance(item, str)]
        recipe = f"{call.recipe} {await self._tools(call)}"
        if options.secrets and attempt.step.environment:
            recipe += f" {await self._secrets.versions_in(attempt.step.environment, options.secrets)}"
        await self._files.bring(attempt, call.checkout, [*filter(is_tracked, call.stack), *earlier])
        async with self._workspaces.reading(call.checkout, list(filter(is_tracked, call.stack))) as tracked:
            inputs = await in_thread(lambda: Inputs.find(tracked, patterns, self._workspaces.existing(earlier), recipe))
            if hit := await self._cached.restore(attempt, await self._secrets.access(), call.checkout, inputs.key):
                attempt.note(f"its inputs are unchanged, so its files come from the cache ({hit.duration:.1f} s saved)")
                return hit
            restored = await self.restore_folders(call, earlier)
            fill = partial(inputs.copy_to, owner=self._workspaces.owner)
            view = await views.open_bare(call.name, call.checkout, fill, [*earlier, *restored], copy=options.plain_copy)
        view.restored, view.cache_key = restored, inputs.key
        return view

    async def keep(self, call: Call, view: View, result: CommandResult, written: Sequence[str]) -> CommandResult:
        """Of a command that has passed. A cached one's result then names the cache's layer in place of its own."""
        options, access = call.options, await self._store.with_inherited(await self._secrets.access())
        if view.saves_folders:
            await (await self._folders(call)).save(call.attempt, access, view, written)
        if not view.cache_key:
            return result
        if options.caches:
            await in_thread(partial((await self._folders(call)).take_out_of, self._workspaces.work / view.layer))
        from_others = view.restored or any(isinstance(item, CommandResult) for item in options.inputs or ())
        may_hold = sorted(
            given for given in access.given_secrets if from_others or given.split()[0] in options.secret_variables
        )
        return await self._cached.keep(call.attempt, access, call.checkout, view, result, may_hold)

    async def restore_folders(self, call: Call, stack: Sequence[str]) -> list[str]:
        if not call.options.caches:
            return []
        folders = await self._folders(call)
        if made := [folder for folder in call.options.caches if folder not in folders.carried]:
            call.attempt.note(f"an earlier step has made {', '.join(made)}, so that is not carried over for this one")
        if not folders.carried:
            return []
        call.carries = True
        # A cached command's inputs are fresh copies, so they are newer already.
        restored = await folders.restore(
            call.attempt, await self._secrets.access(), stack, stamp=call.options.inputs is None
        )
        if restored:
            call.attempt.note(f"restored {', '.join(folders.carried)} from the cache")
        return restored

    async def _folders(self, call: Call) -> CarriedFolders:
        tools, step = f"{await self._tools(call)} {call.options.cache_version}", call.attempt.step.name
        stack = call.stack if call.options.inputs is None else earlier_layers(call.options.inputs, call.stack)
        return CarriedFolders(self._store, self._workspaces, call.checkout, step, call.options.caches, tools, stack)

    async def _tools(self, call: Call) -> str:
        if call.command.image is None:
            return await in_thread(partial(self._backends.subprocess.fingerprint, call.options.tools))
        return repr([call.command.image, [service.image for service in call.command.services.values()]])
