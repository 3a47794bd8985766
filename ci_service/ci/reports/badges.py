"""A branch's status as an image that needs no token. Its URL opens that one branch, and nothing else."""

import hmac
from urllib.parse import urlencode

from ci_service.ci.reports.branch_history import built_runs, default_branch
from ci_service.ci.repos.store import repo_by_id
from ci_service.ci.secrets.vault import Vault
from ci_service.database import Database, Transaction
from ci_service.engine.tables import Status
from ci_service.errors import NotFound

_GREEN, _RED, _BLUE, _AMBER, _GREY = "#1a7f37", "#c62828", "#0b62c4", "#946200", "#667080"
_LOOKS = {
    None: ("no runs", _GREY),
    Status.QUEUED: ("queued", _BLUE),
    Status.RUNNING: ("running", _BLUE),
    Status.WAITING: ("waiting", _AMBER),
    Status.PAUSED: ("paused", _AMBER),
    Status.COMPLETE: ("passing", _GREEN),
    Status.ERRORED: ("failing", _RED),
    Status.TERMINATED: ("cancelled", _GREY),
}
_SVG = """\
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="20" role="img" aria-label="dynwf: {word}">
<title>dynwf: {word}</title>
<rect width="{width}" height="20" rx="3" fill="{colour}"/>
<path d="M3 0h44v20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3z" fill="#3d444d"/>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" text-anchor="middle">
<text x="24" y="14">dynwf</text><text x="{middle}" y="14">{word}</text>
</g>
</svg>
"""


class Badges:
    def __init__(self, database: Database, vault: Vault) -> None:
        self._database, self._vault = database, vault

    def path(self, repo_id: int, branch: str) -> str:
        """An empty branch is whichever is the default. The path stays through a rename of the repo."""
        return f"/badges/{self._key(repo_id, branch)}.svg" + (f"?{urlencode({'branch': branch})}" if branch else "")

    async def draw(self, key: str, branch: str) -> str:
        number = key.partition("-")[0]
        repo_id = int(number) if number.isdecimal() and len(number) < 10 else 0
        unknown = NotFound("there is no such badge; copy its address from the repo's page")
        if not hmac.compare_digest(key.encode(), self._key(repo_id, branch).encode()):
            raise unknown

        def read(tx: Transaction) -> Status | None:
            if repo_by_id(tx, repo_id) is None:
                raise unknown
            latest = built_runs(tx, repo_id, branch or default_branch(tx, repo_id), 1)
            return Status(latest[0].status) if latest else None

        word, colour = _LOOKS[await self._database.read(read)]
        width = 47 + 12 + 6.5 * len(word)
        return _SVG.format(word=word, colour=colour, width=round(width), middle=(47 + width) / 2)

    def _key(self, repo_id: int, branch: str) -> str:
        return f"{repo_id}-{self._vault.fingerprint(f'badge {repo_id} {branch}')}"
