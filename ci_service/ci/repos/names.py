"""Which repo has which name. The forge's word and the operator's outrank a payload's."""

import re
from urllib.parse import urlsplit

from ci_service.ci.repos.store import NAME, Repo, Repos, repo_named, update_repo
from ci_service.database import Transaction
from ci_service.forges.forges import Forges
from ci_service.workspaces.git.addresses import Address

_MOST_FORMER_NAMES = 20
_NAME_IN_URL = re.compile(r"[/:](?P<name>[^/:]+/[^/]+?)(\.git)?/*$")


class Names:
    def __init__(self, repos: Repos, forges: Forges, gitea_url: str | None) -> None:
        self._repos = repos
        urls = {"gitea": gitea_url, "github": forges.github.web_url}
        self._hosts = {forge: urlsplit(url).hostname for forge, url in urls.items() if url}

    def forge_at(self, clone_url: str) -> str | None:
        host = Address.parse(clone_url).host.strip("[]")
        return next((forge for forge, its_host in self._hosts.items() if host == its_host), None)

    def in_clone_url(self, repo: Repo) -> str | None:
        """The name by which the clone URL asks the repo's forge for it. None if it leads elsewhere."""
        match = self.forge_at(repo.clone_url) == repo.forge and _NAME_IN_URL.search(repo.clone_url)
        return match["name"] if match and NAME.fullmatch(match["name"]) else None

    def confirm(self, tx: Transaction, repo: Repo, forge_id: int, name: str) -> Repo:
        """The forge says that the repo has this id and this name."""
        repo = update_repo(tx, repo, forge_id=forge_id, id_confirmed=True, heard_name=None)
        holder = repo_named(tx, name)
        if holder and holder.id != repo.id:
            is_twin = holder.id_confirmed and holder.forge_id == forge_id
            if not is_claimed(holder) and (is_twin or holder.forge != repo.forge or holder.forge_id is None):
                return repo  # The operator added it, and nothing says that it is stale.
            self.evict(tx, holder)
        old = self.in_clone_url(repo)
        if old and old.lower() == repo.trusted_name.lower() != name.lower():
            start, _, end = repo.clone_url.rpartition(old)
            repo = self._repos.move(tx, repo, start + name + end)
        return _rename(tx, update_repo(tx, repo, trusted_name=name), name)

    def claim(self, tx: Transaction, repo: Repo, name: str) -> Repo:
        """Only a payload says so. The repo gets the name while nobody else wants it, and its clone URL stays."""
        holder = repo_named(tx, name)
        return _rename(tx, repo, name) if NAME.fullmatch(name) and (not holder or holder.id == repo.id) else repo

    def evict(self, tx: Transaction, repo: Repo) -> Repo:
        """Frees its name. No forge allows a tilde, so nothing meant for this repo can reach another."""
        falls_back = is_claimed(repo) and not repo_named(tx, repo.trusted_name)
        return _rename(tx, repo, repo.trusted_name if falls_back else f"{repo.trusted_name}~{repo.id}")


def is_claimed(repo: Repo) -> bool:
    return repo.name.lower() != repo.trusted_name.lower() and "~" not in repo.name


def _rename(tx: Transaction, repo: Repo, name: str) -> Repo:
    former = [each for each in dict.fromkeys((repo.name.lower(), *repo.former_names)) if each != name.lower()]
    return update_repo(tx, repo, name=name, folded_name=name.lower(), former_names=former[:_MOST_FORMER_NAMES])
