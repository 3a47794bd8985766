from dynwf import WorkflowEntrypoint, WorkflowEvent, WorkflowStep


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event: WorkflowEvent, step: WorkflowStep) -> None:
        change = event.payload
        ws = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))

        # build/ comes back from this step's last success, so make compiles only what has changed since.
        await step.run("build", ws, "make -j4", caches=["build"])
        await step.run("test", ws, "make test")
