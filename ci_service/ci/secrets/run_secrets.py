"""One run's view of its secrets: the values for a command, what to mask, and what its caches may hold."""

import asyncio
from collections.abc import Sequence

from ci_service.ci.builds import BuildRecord
from ci_service.ci.caches.store import Access
from ci_service.ci.reports.command_tokens import VARIABLE, CommandTokens, by_rights
from ci_service.ci.reports.token_rules import Permissions
from ci_service.ci.secrets.store import Grant, SecretStore
from ci_service.sandboxes.masking import Secrets
from ci_service.threads import in_thread

_QUICK_TO_LEARN = 5000  # Characters, and a hundred more for each secret.


class RunSecrets:
    def __init__(self, build: BuildRecord, store: SecretStore, tokens: CommandTokens) -> None:
        self._build, self._store, self._tokens = build, store, tokens
        self.versions: set[str] = set()
        """Of the secrets that are masked."""
        self._known: set[str] = set()
        self._masked: Secrets | None = None
        self._learning = asyncio.Lock()

    async def values(self, names: Sequence[str], environment: str | None) -> dict[str, str]:
        return (await self._grant(names, environment)).values if names else {}

    async def versions_in(self, environment: str, names: Sequence[str]) -> list[str]:
        """There, a name may stand for another value than the repo's."""
        grant = await self._store.grant(self._build, [], environment)
        return sorted(version for version in grant.allowed if version.split()[0] in names)

    async def github_token(self, command: str, permissions: Permissions, environment: str | None) -> dict[str, str]:
        token = await self._tokens.give(self._build, command, permissions, environment)
        await self._grant([])
        return {VARIABLE: token}

    async def masked(self) -> Secrets:
        if self._masked is None:
            await self._grant([])
        assert self._masked
        return self._masked

    async def access(self) -> Access:
        grant = await self._grant([])
        return Access(self._build, grant.allowed | await self._tokens.allowed(self._build), by_rights(grant.given))

    async def _grant(self, names: Sequence[str], environment: str | None = None) -> Grant:
        grant = await self._store.grant(self._build, list(names), environment)
        async with self._learning:
            if self._masked is None or not self._known >= grant.to_mask:
                known = self._known | grant.to_mask
                is_quick = sum(map(len, known)) + 100 * len(known) <= _QUICK_TO_LEARN
                self._masked = Secrets(known) if is_quick else await in_thread(lambda: Secrets(known))
                self._known = known
        self.versions |= grant.allowed | grant.given
        return grant
