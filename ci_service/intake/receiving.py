"""From a webhook to a stored run. The forge is never called on a webhook's path."""

import asyncio

from ci_service.ci.repos.identities import Identities
from ci_service.ci.repos.store import Repo, Repos, repo_by_id, update_repo
from ci_service.ci.triggers.starting import Triggers
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.errors import Malformed, Refusal, Unauthorized
from ci_service.forges.deliveries import Delivery
from ci_service.forges.events import Build, Ignore, Installation, Press, Withdrawn
from ci_service.forges.forges import Forges
from ci_service.intake.buttons import Buttons
from ci_service.intake.delivery_log import Arrival, Receipt, record
from ci_service.intake.installations import Installations
from ci_service.intake.rush import Rush

# A larger body is checked outside the write transaction, and is not worth trying against every repo's secret.
_SMALL = 64 * 1024

# A refusal is returned from the transaction, since raising it would undo the log and split the group's commit.
Outcome = Receipt | Refusal


def unauthorized() -> Unauthorized:
    """The same whatever the cause, so that nobody learns which repos are here."""
    return Unauthorized("the signature is missing or wrong, or the repo has not been added")


class Receiver:
    def __init__(
        self,
        engine: Engine,
        repos: Repos,
        triggers: Triggers,
        forges: Forges,
        identities: Identities,
        installations: Installations,
        buttons: Buttons,
    ) -> None:
        self._database, self._clock, self._repos, self._triggers = engine.database, engine.clock, repos, triggers
        self._forges, self._identities, self._installations, self._buttons = forges, identities, installations, buttons
        self.rush = Rush()

    async def receive(self, delivery: Delivery) -> Receipt:
        """Returns once the run is on disk."""
        with self.rush.answering():
            return await self._receive(delivery)

    async def _receive(self, delivery: Delivery) -> Receipt:
        if not delivery.signature:
            raise unauthorized()
        small = len(delivery.body) <= _SMALL
        by_app = self._is_the_apps(delivery) if small else await asyncio.to_thread(self._is_the_apps, delivery)
        arrival = Arrival(self._clock.now(), by_app)
        if by_app:
            outcome = await self._database.write(lambda tx: self._from_app(tx, delivery, arrival))
        elif small and delivery.repo:
            outcome = await self._database.write(
                lambda tx: self._from_hook(tx, self._signer(tx, delivery), delivery, arrival)
            )
        elif (small or delivery.repo) and (signer := await self._database.read(lambda tx: self._signer(tx, delivery))):
            outcome = await self._database.write(
                lambda tx: self._from_hook(tx, repo_by_id(tx, signer.id), delivery, arrival)
            )
        else:
            raise unauthorized()
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome

    async def catch_up(self, delivery: Delivery, repo_id: int | None, delivered_at: float) -> None:
        """Takes a delivery that the forge itself has listed, of a repo's hook or else of the App's."""
        arrival = Arrival(delivered_at, by_app=repo_id is None, caught_up=True)
        if repo_id is None:
            await self._database.write(lambda tx: self._from_app(tx, delivery, arrival))
        else:
            await self._database.write(lambda tx: self._from_hook(tx, repo_by_id(tx, repo_id), delivery, arrival))

    def _is_the_apps(self, delivery: Delivery) -> bool:
        delivery.decode()
        secret = self._forges.app and self._forges.app.webhook_secret
        return delivery.forge == "github" and bool(secret and delivery.is_signed_by(secret))

    def _signer(self, tx: Transaction, delivery: Delivery) -> Repo | None:
        """An organisation's hook has one secret for many repos, so the one that fits the payload best is taken."""
        about = delivery.repo
        name, id = (about.name.lower(), about.id) if about else (None, None)

        def fit(repo: Repo) -> tuple[bool, ...]:
            same_id, same_name = id is not None and repo.forge_id == id, repo.name.lower() == name
            return (
                same_id and same_name,
                same_id and repo.id_confirmed,
                same_name and None in (id, repo.forge_id),
                same_id,
            )

        candidates = self._repos.webhook_secrets(tx, name, id, delivery.envelope.former_name())
        candidates.sort(key=lambda candidate: fit(candidate[0]), reverse=True)
        return next((repo for repo, secret in candidates if delivery.is_signed_by(secret)), None)

    def _from_hook(self, tx: Transaction, repo: Repo | None, delivery: Delivery, arrival: Arrival) -> Outcome:
        if repo is None:
            return unauthorized()
        if (about := delivery.repo) is None:  # It is nobody's in particular, so no repo's log gets it.
            return self._act(tx, None, delivery, arrival)
        # A forge always gives the id. A payload with none is hand-written, by someone who could as well have given it.
        by_name = about.id is None and about.name.lower() == repo.name.lower()
        if repo.forge_id is not None and not by_name and (repo.forge, repo.forge_id) != (delivery.forge, about.id):
            reason = f"it is about {delivery.forge}'s repo {about.id}, and this is {repo.forge}'s repo {repo.forge_id}"
            record(tx, repo.id, delivery, arrival, Receipt(reason=reason))
            self._identities.check_soon(tx, repo)
            return unauthorized()
        if repo.forge == delivery.forge and about.id is not None:
            if repo.forge_id is None:
                repo = update_repo(tx, repo, forge_id=about.id)
            if about.name.lower() != repo.name.lower():
                repo = self._identities.hear(tx, repo, about.name, is_news=delivery.event == "repository")
        return self._logged(tx, repo, delivery, arrival, self._act(tx, repo, delivery, arrival))

    def _from_app(self, tx: Transaction, delivery: Delivery, arrival: Arrival) -> Outcome:
        found = self._installations.repo_of(tx, delivery, arrival.at) if delivery.repo else None
        if isinstance(found, Ignore):
            return self._logged(tx, None, delivery, arrival, Receipt(reason=found.reason))
        if found and arrival.caught_up and arrival.at < int(found.created_at):
            return self._logged(tx, found, delivery, arrival, Receipt(reason="it is from before the repo was added"))
        return self._logged(tx, found, delivery, arrival, self._act(tx, found, delivery, arrival))

    def _logged(
        self, tx: Transaction, repo: Repo | None, delivery: Delivery, arrival: Arrival, outcome: Outcome
    ) -> Outcome:
        receipt = Receipt(reason=str(outcome)) if isinstance(outcome, Refusal) else outcome
        record(tx, repo.id if repo else None, delivery, arrival, receipt)
        return outcome

    def _act(self, tx: Transaction, repo: Repo | None, delivery: Delivery, arrival: Arrival) -> Outcome:
        try:
            event = delivery.read(repo.name if repo else "")
        except Malformed as fault:
            return fault
        match event:
            case Ignore():
                return Receipt(reason=event.reason)
            case Installation() | Press() if not arrival.by_app:
                return Receipt(reason=f"{delivery.event!r} events count only when the GitHub App sends them")
            case Installation():
                return Receipt(reason=self._installations.apply(tx, event, arrival.at))
            case Press() if repo:
                return Receipt(reason=self._buttons.store(tx, repo, event, delivery.guid))
            case Withdrawn() if repo:
                self._triggers.withdraw(tx, repo, event)
                ending = "deleted" if delivery.event == "push" else "merged" if event.merged else "closed"
                return Receipt(reason=f"{event.ref} was {ending}")
            case Build() if repo:
                return Receipt(self._triggers.start(tx, repo, event))
        return Receipt(reason="it names no repo")
