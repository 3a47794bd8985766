"""The parts that decide which runs start and what they may do. None of them needs a sandbox."""

from ci_service.ci.environments.approvals import Approvals
from ci_service.ci.environments.deployments import Deployments
from ci_service.ci.repos.identities import Identities
from ci_service.ci.repos.origins import Origins
from ci_service.ci.repos.store import Repos
from ci_service.ci.secrets.vault import Vault
from ci_service.ci.sources import Sources
from ci_service.ci.triggers.admission import Admission
from ci_service.ci.triggers.holds import Holds
from ci_service.ci.triggers.manual import ManualRuns
from ci_service.ci.triggers.schedules import Schedules
from ci_service.ci.triggers.starting import Triggers
from ci_service.ci.triggers.superseding import Superseding
from ci_service.dynamic import Platform
from ci_service.forges.forges import Forges
from ci_service.workspaces.store import Workspaces


class RunParts:
    def __init__(self, platform: Platform, vault: Vault, workspaces: Workspaces, forges: Forges) -> None:
        engine = platform.engine
        self.repos, self.origins = Repos(engine, vault, workspaces), Origins(vault, forges, engine.settings)
        self.deployments, holds, superseding = Deployments(engine.clock), Holds(engine), Superseding(engine)
        for listener in (self.deployments.on_transition, holds.on_transition, superseding.on_transition):
            engine.lifecycle.listen(listener)
        sources, self.triggers = Sources(platform, workspaces), Triggers(platform, holds, superseding)
        self.identities = Identities(engine, self.repos, forges)
        self.schedules = Schedules(engine, self.triggers, self.identities)
        self.admission = Admission(engine.database, sources, holds, superseding, self.schedules)
        self.approvals = Approvals(engine, self.deployments)
        self.manual_runs = ManualRuns(
            engine, self.repos, workspaces, self.origins, sources, self.triggers, self.identities
        )
