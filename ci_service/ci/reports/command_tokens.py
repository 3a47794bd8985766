"""`github_token=`. Each token is sealed among the secrets that its run was given, which is what keeps it masked."""

from collections.abc import Collection
from contextlib import suppress

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.reports.addressing import Addressee
from ci_service.ci.reports.outbox import Letter, Outbox
from ci_service.ci.reports.token_rules import Permissions, TokenRules, spelled
from ci_service.ci.secrets.tables import given_secrets
from ci_service.ci.secrets.vault import Vault
from ci_service.database import Database
from ci_service.errors import Invalid, Refusal
from ci_service.forges.forges import Forges

VARIABLE = "GITHUB_TOKEN"
_PREFIX, _READ = f"{VARIABLE} minted ", "read"


class CommandTokens:
    def __init__(self, database: Database, outbox: Outbox, forges: Forges, vault: Vault, rules: TokenRules) -> None:
        self._database, self._outbox, self._forges, self._vault, self._rules = database, outbox, forges, vault, rules
        outbox.register("revocation", self._revoke)

    async def give(self, build: BuildRecord, command: str, asked: Permissions, environment: str | None) -> str:
        if build.from_fork:
            raise Invalid("a fork's pull request gets no `github_token`")
        if (repo := self._forges.installed(build.repo)) is None:
            raise Invalid(f"`github_token` needs the GitHub App, and it is not installed on {build.repo.name}")
        permissions = spelled(asked)
        writes = {name for name, level in permissions.items() if level != _READ}
        if refused := writes - await self._rules.writable(build, environment):
            raise Invalid(
                f"`github_token` may not write {', '.join(sorted(refused))} for {build.ref} in this step; an admin "
                f"can allow it with PUT /api/v1/repos/{build.repo.name}/github-token-rules/NAME"
            )
        try:
            token = (await repo.github.mint(repo.installation_id, repo.id_or_name, permissions)).token
        except Refusal as error:
            raise Invalid(f"could not get a `github_token`: {error}") from None
        name = f"{_PREFIX}{command} {','.join([_READ, *sorted(writes)])}"
        sealed = self._vault.seal(token, f"secret {build.repo.id} {name}")
        row = {"run_id": build.run_id, "repo_id": build.repo.id, "name": name, "value": sealed}
        await self._database.write(lambda tx: tx.execute(given_secrets.insert(), row))
        return token

    async def take_back(self, build: BuildRecord, command: str) -> None:
        to, facts = Addressee.of(build.repo).destination, {"command": command}
        await self._database.write(
            lambda tx: self._outbox.put(tx, f"revocation {command}", to, build.run_id, facts, keep=0)
        )

    async def allowed(self, build: BuildRecord) -> set[str]:
        """The marks of the cache entries that this run may use."""
        if build.from_fork or not self._forges.installed(build.repo):
            return set()
        return {f"{VARIABLE} {right}" for right in (_READ, *await self._rules.writable(build))}

    async def _revoke(self, letter: Letter) -> None:
        of_command = given_secrets.c.name.startswith(f"{_PREFIX}{letter.facts['command']} ", autoescape=True)
        query = sa.select(given_secrets).where(given_secrets.c.run_id == letter.run_id, of_command)
        for row in await self._database.rows(query):
            with suppress(Refusal):  # It has expired, or the command has revoked it.
                await self._forges.github.revoke(self._vault.open(row.value, f"secret {row.repo_id} {row.name}"))


def by_rights(given: Collection[str]) -> set[str]:
    """No token is given twice, so a cache entry is marked with what its tokens could do."""
    tokens = {version for version in given if version.startswith(_PREFIX)}
    rights = {right for version in tokens for right in version.removeprefix(_PREFIX).split()[1].split(",")}
    return set(given) - tokens | {f"{VARIABLE} {right}" for right in rights}
