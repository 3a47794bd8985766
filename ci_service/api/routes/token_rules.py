"""What a repo's commands may ask for with `github_token=`."""

from datetime import datetime

from fastapi import APIRouter

from ci_service.api.models import Body, Page, Text, TheService, View
from ci_service.api.permits import on_repo
from ci_service.api.routes.repos import RepoName
from ci_service.ci.reports.token_rules import Permissions

router = APIRouter(prefix="/api/v1/repos/{owner}/{name}/github-token-rules", tags=["repos"], dependencies=[on_repo()])


class NewTokenRule(Body):
    permissions: Permissions
    refs: list[Text] | None = None
    environment: Text | None = None


class TokenRuleView(View):
    name: str
    permissions: dict[str, str]
    refs: list[str] | None
    environment: str | None
    updated_at: datetime


@router.put("/{rule}", status_code=204, summary="Create or replace a rule for GitHub tokens")
async def put_token_rule(repo: RepoName, rule: str, body: NewTokenRule, service: TheService) -> None:
    await service.reporting.token_rules.put(repo, rule, body.permissions, body.refs, body.environment)


@router.get("", summary="List the rules for GitHub tokens")
async def list_token_rules(repo: RepoName, service: TheService) -> Page[TokenRuleView]:
    return Page(items=[TokenRuleView.model_validate(rule) for rule in await service.reporting.token_rules.all(repo)])


@router.delete("/{rule}", status_code=204, summary="Delete a rule for GitHub tokens")
async def remove_token_rule(repo: RepoName, rule: str, service: TheService) -> None:
    await service.reporting.token_rules.remove(repo, rule)
