"""Where a repo is fetched from, and with what rights."""

from functools import partial

from ci_service.ci.repos import Repo
from ci_service.ci.vault import Vault
from ci_service.forges.forge import Forge
from ci_service.sandboxes.network import may_reach
from ci_service.settings import Settings
from ci_service.workspaces.addresses import Address
from ci_service.workspaces.origin import Origin, Rights


class Origins:
    def __init__(self, vault: Vault, forge: Forge | None, settings: Settings) -> None:
        self._vault, self._forge, self._settings = vault, forge, settings

    def of(self, repo: Repo) -> Origin:
        address, settings = Address.parse(repo.clone_url), self._settings
        rights = Rights(address, repo.open_credentials(self._vault), partial(may_reach, settings), settings.data)
        return Origin(address, rights, self._forge.clone_token(str(address.over_https())) if self._forge else None)
