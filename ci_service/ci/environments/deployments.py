"""Every change of a deployment."""

from collections.abc import Callable
from typing import Any

from ci_service.ci.environments.tables import deployments
from ci_service.database import Transaction


class Deployments:
    def __init__(self) -> None:
        self._listeners: list[Callable[[Transaction, int], None]] = []

    def listen(self, listener: Callable[[Transaction, int], None]) -> None:
        """It is given a deployment's id, inside the transaction that adds or changes it."""
        self._listeners.append(listener)

    def add(self, tx: Transaction, **columns: Any) -> None:
        self._tell(tx, tx.execute(deployments.insert().returning(deployments.c.id), columns).scalar_one())

    def change(self, tx: Transaction, id: int, **columns: Any) -> None:
        tx.execute(deployments.update().where(deployments.c.id == id), columns)
        self._tell(tx, id)

    def _tell(self, tx: Transaction, id: int) -> None:
        for listener in self._listeners:
            listener(tx, id)
