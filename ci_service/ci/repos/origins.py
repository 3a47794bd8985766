"""Where a repo is fetched from, and with what rights."""

from functools import partial

from ci_service.ci.repos.store import Repo
from ci_service.ci.secrets.vault import Vault
from ci_service.forges.forges import Forges
from ci_service.sandboxes.network import may_reach
from ci_service.settings import Settings
from ci_service.workspaces.git.addresses import Address
from ci_service.workspaces.git.origin import Origin, Rights


class Origins:
    def __init__(self, vault: Vault, forges: Forges, settings: Settings) -> None:
        self._vault, self._forges, self._settings = vault, forges, settings

    def of(self, repo: Repo, *, from_fork: bool = False) -> Origin:
        address, settings = Address.parse(repo.clone_url), self._settings
        rights = Rights(address, repo.open_credentials(self._vault), partial(may_reach, settings), settings.data)
        forge = self._forges.of(repo)
        own_host = forge and address.scheme != "file" and forge.hosts(str(address.over_https()))
        return Origin(address, rights, forge.clone_token if forge and own_host else None, from_fork=from_fork)
