"""Node, with npm, pnpm or yarn."""

import re

from ci_service.cli.init.project import Plan, Project, Step, Table
from ci_service.errors import Invalid

_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "npm-shrinkwrap.json": "npm"}
_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", ".yarn/releases/*", ".yarn/plugins/**/*", ".yarn/patches/*")
_PNPM_SETTINGS = ("pnpm-workspace.yaml", ".pnpmfile.cjs", "patches/*")
_CACHES = {"npm": "~/.npm", "pnpm": "~/.local/share/pnpm/store", "yarn": "~/.cache/yarn"}
_CHECKS = ("lint", "fmt:check", "format:check", "types", "typecheck", "type-check", "check", "test")
_HOOKS = {"preinstall", "install", "postinstall", "prepare"}
_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies")


def plan(project: Project) -> Plan:
    package = project.json("package.json")
    locks = project.present(*_LOCKS)
    tool = str(package.get("packageManager", "")).partition("@")[0] or (_LOCKS[locks[0]] if locks else "npm")
    if tool not in _CACHES:
        raise Invalid(f"package.json names the package manager {tool!r}; init knows npm, pnpm and yarn")
    scripts = {name: text for name, text in package.table("scripts").items() if "no test specified" not in str(text)}
    checks = [Step(name, f"{tool} run {name}") for name in _CHECKS if name in scripts]
    build = [Step("build", f"{tool} run build")] if "build" in scripts else []
    install = _install(project, package, tool, [lock for lock in locks if _LOCKS[lock] == tool])
    return Plan(f"Node with {tool}", [install, *build], checks)


def _install(project: Project, package: Table, tool: str, locks: list[str]) -> Step:
    command, cache = f"{tool} install", _CACHES[tool]
    if tool == "yarn" and "__metadata:" in project.text("yarn.lock"):
        # Later steps do not see a carried folder, and Plug'n'Play would load the packages from it.
        command, cache = "YARN_ENABLE_GLOBAL_CACHE=false yarn install --immutable", "~/.yarn/berry/cache"
    elif locks:
        command = "npm ci" if tool == "npm" else f"{command} --frozen-lockfile"
    has_members = "workspaces" in package or project.present("pnpm-workspace.yaml")
    manifests = project.present("**/package.json") if has_members else ["package.json"]
    packages = [project.json(name) for name in project.matches(*manifests)]
    # Without a lock, a cached install would never see a new version. Hooks and paths may read any source.
    if not locks or any(map(_reads_sources, packages)):
        return Step("install", command, {"caches": [cache]})
    inputs = [*manifests, *locks, *project.present(*_SETTINGS, *(_PNPM_SETTINGS if tool == "pnpm" else ()))]
    return Step("install", command, {"inputs": inputs, "caches": [cache]})


def _reads_sources(package: Table) -> bool:
    versions = (str(version) for kind in _DEPENDENCIES for version in package.table(kind).values())
    return bool(_HOOKS & package.table("scripts").keys()) or any(re.match(r"file:|link:|\.", x) for x in versions)
