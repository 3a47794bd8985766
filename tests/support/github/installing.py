"""Puts a test's repo under the App, without the steps that lead there."""

from tests.support.callers import change_repo


def install_app(project, **columns):
    service = project.service
    service.parts.forges.app = service.github.app.credentials
    columns |= {"installation_id": next(service.github.ids), "forge_id": service.github.repo_id(project.name)}
    change_repo(project, **columns)
    return project
