import asyncio

from dynwf import WorkflowEntrypoint, WorkflowEvent, WorkflowStep, run_in_sandbox, summarise


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event: WorkflowEvent, step: WorkflowStep) -> None:
        change = event.payload
        ws = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))
        await step.do("install", lambda: run_in_sandbox(ws, ["pnpm", "install"]))

        lint, test, build = await asyncio.gather(
            step.run("lint", ws, "pnpm lint"),
            step.run("test", ws, "pnpm test"),
            step.run("build", ws, "pnpm build"),
        )

        if change.pr:
            report = summarise(lint=lint, test=test, build=build)
            await step.do("comment", lambda: self.env.github.comment_on_pr(change.repo, change.pr, report))

        if change.branch == "main":
            await step.wait_for_event("approval", type="deploy-approval", timeout="24 hours")
            await step.run("deploy", ws, "pnpm run deploy", secrets=["DEPLOY_KEY"])
