"""At the start and each hour, removes from the Docker engine what a crash left there."""

import logging

from ci_service.ci.images.library import ImageLibrary
from ci_service.clock import Clock
from ci_service.errors import SetupError
from ci_service.sandboxes.docker.backend import Docker
from ci_service.workspaces.views import Views

logger = logging.getLogger(__name__)

_HOUR = 3600


async def sweep_docker(docker: Docker, library: ImageLibrary, views: Views, clock: Clock) -> None:
    while True:
        next_round = clock.now() + _HOUR
        try:
            await docker.sweep(lambda: [f"commands/{name}" for name in views.names()])
            await library.sweep()
        except SetupError as error:
            logger.warning("could not clean the Docker engine: %s", error)
        except Exception:
            logger.exception("could not clean the Docker engine")
        await clock.sleep(min(next_round - clock.now(), _HOUR))
