"""Puts a test's repo under the App, without the steps that lead there."""

from ci_service.ci.repos.tables import repos


def install_app(project, **columns):
    service = project.service
    service.parts.forges.app = service.github.app.credentials
    columns |= {"installation_id": next(service.github.ids), "forge_id": service.github.repo_id(project.name)}
    update = repos.update().where(repos.c.name == project.name).values(columns)
    service.call(lambda: service.parts.engine.database.write(lambda tx: tx.execute(update)))
    return project
