"""The service's own bindings and checks, down to the point where a process would start or a forge be called."""

import asyncio
import hashlib
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from ci_service.ci.builds import BuildRecord
from ci_service.ci.caches.inputs import Inputs, earlier_layers
from ci_service.ci.commands.binding import Commands, Machine
from ci_service.ci.commands.call import Call
from ci_service.ci.commands.step_files import StepFiles
from ci_service.ci.images.registries import Registries
from ci_service.ci.pipeline import Pipelines
from ci_service.ci.reports.comments import Comments
from ci_service.ci.secrets.run_secrets import RunSecrets
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import Host, exposed
from ci_service.engine.protocol import Do
from ci_service.errors import Invalid
from ci_service.sandboxes.capture import TAIL_BYTES
from ci_service.sandboxes.docker.references import Reference
from ci_service.sandboxes.masking import Masker
from ci_service.testing.records import BuiltImage, Comment, RanCommand, Result
from ci_service.testing.script import Script
from ci_service.threads import in_thread
from ci_service.workspaces.layers.files import Entry, Files, inside_ci
from dynwf import CommandResult, Image, StepFailed, Workspace
from dynwf.durations import to_seconds
from dynwf.records import STDOUT_LIMIT


class ScriptedSandbox(Commands):
    def __init__(
        self, build: BuildRecord, machine: Machine, secrets: RunSecrets, script: Script, registries: Registries
    ) -> None:
        super().__init__(build, machine, StepFiles(build, machine.workspaces), secrets, _name_of)
        self._script, self._effects, self._registries = script, script.effects[build.run_id], registries
        self._began = WeakKeyDictionary[Attempt, float]()

    @exposed
    async def read_file(self, attempt: Attempt, ws: Workspace, path: str) -> str:
        self._files.checkout(ws)
        script, wanted = self._script, inside_ci(path)
        layers = [script.layers[name] for name in self._files.stack(attempt) if name.startswith(f"{ws.id} ")]
        for files in reversed([script.files, *layers]):
            if wanted in files:
                return (await self._masked(files[wanted].encode())).decode("utf-8-sig")
        top, _, rest = wanted.partition("/")
        if top != "workspace" or not (script.folder / rest).is_file():
            raise Invalid(f"{path!r:.200} is not a file that this step sees; script it with ci.file() or files=")
        return (await self._masked((script.folder / rest).read_bytes())).decode("utf-8-sig", errors="replace")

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
        self._files.checkout(ws)
        reference = Reference.parse(tag)
        if push:
            await self._registries.for_push(self._build, reference.host)
        self._effects.images.append(BuiltImage(attempt.step.name, tag, dockerfile, context, build_args, push))
        result, _ = await self._play(attempt, f"build_image {tag}")
        if result.exit_code:
            raise StepFailed(f"the image {tag} could not be built: exit code {result.exit_code}")
        id = f"sha256:{hashlib.sha256(f'{ws.sha} {tag}'.encode()).hexdigest()}"
        return Image(id, tag, id if push else None)

    async def _result(self, call: Call) -> tuple[CommandResult, None]:
        attempt, options, argv, step = call.attempt, call.options, call.command.argv, call.attempt.step
        if options.inputs:
            earlier_layers(options.inputs, call.stack)
            patterns = [x for x in options.inputs if isinstance(x, str) and inside_ci(x) not in self._script.files]
            await in_thread(lambda: Inputs.find(_files_of(self._script.folder), patterns, [], ""))
        await self._with_images(call)
        if secrets := await self._secrets_for(call):
            await attempt.mark_unsafe(call.name)
        given = argv if isinstance(argv, str) else list(argv)
        self._effects.commands.append(
            RanCommand(
                step.name,
                attempt.number,
                given,
                options.env,
                list(secrets),
                step.environment,
                options.cwd,
                call.command.image,
                options.tools,
            )
        )
        result, log = await self._play(attempt, argv if isinstance(argv, str) else shlex.join(argv))
        layer = f"{call.checkout.workspace} {call.name}"
        self._script.layers[layer] = {inside_ci(path): text for path, text in result.files.items()}
        stdout = await self._masked(result.stdout.encode())
        return CommandResult(
            result.exit_code,
            result.exit_code in options.ok_codes,
            log[-TAIL_BYTES:].decode(errors="replace"),
            to_seconds(result.duration),
            _stdout=stdout if len(stdout) <= STDOUT_LIMIT else None,
            _layers=[layer],
        ), None

    async def _collect(self, call: Call, result: CommandResult) -> None:
        """There are no files to keep."""

    async def _play(self, attempt: Attempt, command: str) -> tuple[Result, bytes]:
        result, clock = self._script.next_result(attempt.step.name, command), attempt.engine.clock
        if log := await self._masked((result.stdout + result.stderr).encode()):
            await attempt.log("script", log, 0)
        if seconds := to_seconds(result.duration):
            assert isinstance(attempt.step.plan, Do)
            timeout, end = attempt.step.plan.timeout, clock.now() + seconds
            deadline = self._began.setdefault(attempt, clock.now()) + timeout
            await clock.wait(asyncio.Event(), min(end, deadline))
            if end > deadline:  # An attempt's own timer goes by real time, so it is told what has passed.
                attempt.spend(timeout)
                await asyncio.Event().wait()
        return result, log

    async def _masked(self, data: bytes) -> bytes:
        masker = Masker(await self._secrets.masked())
        return masker.feed(data) + masker.finish()


class _AboveWorkspace(Entry):
    def child(self, name: str) -> Entry | None:
        return Entry(name, self.status, self.sources) if name == "workspace" else None


def _files_of(folder: Path) -> Files:
    files = Files([folder])
    files.root = _AboveWorkspace("", files.root.status, files.root.sources)
    return files


async def _name_of(attempt: Attempt, image: str | Image) -> str:
    Reference.parse(name := image.tag if isinstance(image, Image) else image)
    return name


class RecordedComments(Comments):
    def __init__(self, scripts: dict[int, Script]) -> None:
        self._scripts = scripts

    async def keep(self, attempt: Attempt, build: BuildRecord, pr: int, key: str, body: str) -> None:
        self._scripts[build.repo.id].effects[build.run_id].comments.append(Comment(pr, key, body))


class InstalledEverywhere:
    """Takes the place of the forges for `github_token=`, and gives whatever the repo's rules have let through."""

    def installed(self, repo: object) -> Any:
        async def mint(*about: object) -> Any:
            return SimpleNamespace(token="scripted-github-token")

        return SimpleNamespace(github=SimpleNamespace(mint=mint), installation_id=0, id_or_name=0)


@dataclass(frozen=True, kw_only=True)
class ScriptedPipelines(Pipelines):
    scripts: dict[int, Script]
    """By repo."""
    registries: Registries

    def _host(self, build: BuildRecord) -> Host:
        host, secrets = super()._host(build), RunSecrets(build, self.secrets, self.machine.tokens)
        sandbox = ScriptedSandbox(build, self.machine, secrets, self.scripts[build.repo.id], self.registries)
        return replace(host, bindings={**host.bindings, "sandbox": sandbox, "images": sandbox})
