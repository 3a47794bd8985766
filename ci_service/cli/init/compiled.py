"""Rust, Go and CMake, whose own tools decide what to build again."""

import re

from ci_service.cli.init.project import Plan, Project, Step
from ci_service.errors import Invalid


def rust(project: Project) -> Plan:
    manifest = project.toml("Cargo.toml")
    if not {"package", "workspace"} & manifest.keys():
        raise Invalid("Cargo.toml is broken: it has neither [package] nor [workspace]")
    flags = " --workspace" * ("workspace" in manifest) + " --locked" * bool(project.present("Cargo.lock"))
    caches = {"caches": ["~/.cargo/registry", "~/.cargo/git", "target"]}
    checks = [Step("test", f"cargo test{flags}", caches)]
    lints = {*manifest.table("lints"), *manifest.table("workspace").table("lints")}
    if "clippy" in lints or project.present("clippy.toml", ".clippy.toml"):
        checks.insert(0, Step("lint", f"cargo clippy --all-targets{flags}", caches))
    if project.present("rustfmt.toml", ".rustfmt.toml"):
        checks.insert(0, Step("format", "cargo fmt --all --check"))
    return Plan("Rust", [], checks)


def go(project: Project) -> Plan:
    module = project.text("go.mod")
    if not re.search(r"^\s*module\b", module, re.MULTILINE):
        raise Invalid("go.mod is broken: it has no `module` line")
    install, caches = list[Step](), ["~/.cache/go-build"]
    if re.search(r"=>\s*\.", module) or project.present("go.work"):  # Other folders decide what is downloaded.
        caches.append("~/go/pkg/mod")
    elif project.present("go.sum") and not project.present("vendor/modules.txt"):
        install.append(Step("install", "go mod download", {"inputs": ["go.mod", "go.sum"]}))
    checks = [Step(name, f"go {name} ./...", {"caches": caches}) for name in ("vet", "test")]
    return Plan("Go", install, checks)


def cmake(project: Project) -> Plan:
    # Not `build`, which some projects commit.
    build = Step("build", 'cmake -S . -B _build && cmake --build _build --parallel "$(nproc)"', {"caches": ["_build"]})
    has_tests = re.search(r"(?im)^\s*(enable_testing\s*\(|include\s*\(\s*CTest\b)", project.text("CMakeLists.txt"))
    test = "ctest --test-dir _build --output-on-failure --output-junit junit.xml"
    return Plan("CMake", [build], [Step("test", test, {"junit": "_build/junit.xml"})] if has_tests else [])
