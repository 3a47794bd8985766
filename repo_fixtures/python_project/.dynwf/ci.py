import asyncio

from dynwf import WorkflowEntrypoint, WorkflowEvent, WorkflowStep, summarise


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event: WorkflowEvent, step: WorkflowStep) -> None:
        change = event.payload

        # Every step is recorded. If the service restarts, finished steps do not run again.
        ws = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))
        await step.run("install", ws, "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt")

        # These three run at once. Each sees the files that install left, and none sees the others'.
        lint, test, build = await asyncio.gather(
            step.run("lint", ws, ".venv/bin/ruff check && .venv/bin/ruff format --check"),
            step.run("test", ws, ".venv/bin/pytest"),
            step.run("build", ws, ".venv/bin/python scripts/build.py"),
        )

        if change.pr:
            report = summarise(lint=lint, test=test, build=build)
            await step.do("comment", lambda: self.env.github.comment_on_pr(change.repo, change.pr, report))

        if change.branch == "main":
            # The run hibernates here until someone approves it. Only the deploy is given the secret.
            await step.wait_for_event("approval", type="deploy-approval", timeout="24 hours")
            await step.run("deploy", ws, ".venv/bin/python scripts/deploy.py", secrets=["DEPLOY_KEY"])
