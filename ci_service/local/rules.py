"""A developer's machine has no operator: every environment exists, and a secret is whatever the developer has set."""

from collections.abc import Mapping

from ci_service.ci.builds import BuildRecord
from ci_service.ci.environments.gate import EnvironmentGate
from ci_service.ci.environments.tables import environments
from ci_service.ci.secrets.store import Grant, SecretStore
from ci_service.ci.secrets.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.engine.gates import Answer
from ci_service.engine.steps import Step
from ci_service.errors import Invalid

_RULES = {"refs": ["**"], "approvers": [], "required_approvals": 1, "approval_timeout": 7 * 86400, "updated_at": 0}


class AnyEnvironment(EnvironmentGate):
    def ask(self, tx: Transaction, step: Step) -> Answer:
        this = {"repo_id": self._build.repo.id, "name": step.environment}
        tx.execute(environments.delete().filter_by(**this))
        tx.execute(environments.insert(), this | _RULES)
        return super().ask(tx, step)


class OwnSecrets(SecretStore):
    """Nothing is stored. Only the values that were asked for are masked, or `DEBUG=1` would hide every 1."""

    def __init__(self, values: Mapping[str, str], database: Database, vault: Vault, clock: Clock) -> None:
        super().__init__(database, vault, clock)
        self._values = {name: value for name, value in values.items() if value}
        self._versions = {name: f"{name} {vault.fingerprint(ascii(value))}" for name, value in self._values.items()}
        self._given: set[str] = set()

    async def grant(self, build: BuildRecord, names: list[str], environment: str | None = None) -> Grant:
        for name in set(names) - self._values.keys():
            raise Invalid(f"the secret {name} is not set; put it in the environment or in .env")
        before = {self._versions[name] for name in self._given}
        self._given.update(names)
        to_mask = {self._values[name] for name in self._given}
        return Grant({name: self._values[name] for name in names}, to_mask, set(self._versions.values()), before)
