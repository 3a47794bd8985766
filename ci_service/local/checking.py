"""Reads a pipeline's folder for mistakes, then loads it as a run would."""

import re
from pathlib import Path

from ci_service.ci.sources import CLASS, FOLDER, MAIN
from ci_service.ci.triggers.declarations import Declarations
from ci_service.clock import Clock
from ci_service.dynamic import Code, Loader
from ci_service.dynamic.isolates import Isolates
from ci_service.engine.protocol import RunFailed
from ci_service.errors import Invalid, TooLarge
from ci_service.local.mistakes import Mistake, find_mistakes
from ci_service.settings import load_settings

_PLACE = re.compile(r"(.+?\.py):(\d+): (.*)", re.DOTALL)


async def check_pipeline(path: Path) -> list[Mistake]:
    settings = load_settings()
    code = _read(_folder_around(path), settings.max_source_bytes)
    found = [mistake for name, text in sorted(code.files.items()) for mistake in find_mistakes(code.root + name, text)]

    async def load_code() -> Code:
        return code

    isolates = Isolates(settings)
    try:
        runner = (await Loader(isolates, Clock()).get("", load_code)).entrypoint(CLASS)
        Declarations.read(bytes(await runner.check(list(Declarations.model_fields))))
    except RunFailed as error:
        place = _PLACE.fullmatch(str(error))
        mistake = Mistake(place[1], int(place[2]), place[3]) if place else Mistake(code.root + MAIN, 1, str(error))
        if mistake[:2] not in [other[:2] for other in found]:
            found.append(mistake)
    finally:
        await isolates.close()
    return sorted(found)


def _folder_around(path: Path) -> Path:
    for place in (path.resolve(), *path.resolve().parents):
        if (place / FOLDER / MAIN).is_file():
            return place / FOLDER
    raise Invalid(f"there is no {FOLDER}/{MAIN} in {path.resolve()} or above it; `dynwf init` writes one")


def _read(folder: Path, limit: int) -> Code:
    paths = [path for path in folder.rglob("*.py") if path.is_symlink() or path.is_file()]
    for link in filter(Path.is_symlink, (folder, *paths)):
        raise Invalid(f"{link.relative_to(folder.parent)}:1: it is a symbolic link; commit the file itself")
    if sum(path.stat().st_size for path in paths) > limit:
        raise TooLarge(f"the Python files in {FOLDER}/ are over the limit of {limit} bytes (DYNWF_MAX_SOURCE_BYTES)")
    return Code({str(path.relative_to(folder)): path.read_bytes() for path in paths}, MAIN, root=f"{FOLDER}/")
