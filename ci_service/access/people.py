"""The names by which tokens and people act."""

import sqlalchemy as sa

from ci_service.access.tables import token_names
from ci_service.audit import Actor
from ci_service.database import Transaction

ADMIN = "admin"
"""The name of the admin token."""

_TAKEN = sa.select(token_names).where(token_names.c.folded_name == sa.bindparam("name"))


def actor_of(tx: Transaction, login: str) -> Actor:
    """Anyone can register a login, so the bare one counts only if it has never meant a token."""
    folded = login.lower()
    taken = folded == ADMIN or tx.execute(_TAKEN, {"name": folded}).first() is not None
    return Actor(f"@{login}", frozenset({f"@{folded}"} if taken else {f"@{folded}", folded}))


def token_actor(name: str) -> Actor:
    return Actor(name, frozenset({name.lower()}))
