"""Which back end runs a command."""

from dataclasses import dataclass

from ci_service.sandboxes.backend import Backend
from ci_service.sandboxes.bubblewrap import Bubblewrap


@dataclass(frozen=True)
class Backends:
    subprocess: Bubblewrap
    docker: Backend | None = None

    @property
    def all(self) -> list[Backend]:
        return [self.subprocess, *([self.docker] if self.docker else [])]

    def choose(self, *, container: bool) -> Backend:
        backend = self.docker if container else self.subprocess
        assert backend
        return backend
