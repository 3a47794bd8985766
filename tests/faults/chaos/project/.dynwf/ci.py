"""Every kind of job in one pipeline. A commit's message is the job's name and how long its commands take."""

import asyncio
import uuid

from dynwf import Retry, WorkflowEntrypoint, run_in_sandbox


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event, step):
        self.step, self.change = step, event.payload
        is_child = isinstance(self.change, list)
        self.repo, self.sha, order = (
            self.change if is_child else (self.change.repo, self.change.sha, self.change.message)
        )
        self.job, self.seconds = order.split()
        self.ws = await step.do("checkout", lambda: self.env.artifacts.fork(self.repo, sha=self.sha))
        return await getattr(self, self.job.rpartition("-")[2])()

    def argv(self, name, word="-"):
        return ["sh", "work.sh", self.job, name, self.seconds, word]

    def work(self, name, word="-", **options):
        return self.step.run(name, self.ws, self.argv(name, word), **options)

    async def parallel(self):
        await self.work("first")
        await asyncio.gather(self.work("left"), self.work("right"))
        await self.work("last")

    async def retried(self):
        async def attempt(context):
            await run_in_sandbox(self.ws, self.argv(f"before{context.attempt}"))
            await run_in_sandbox(self.ws, self.argv("fail" if context.attempt == 1 else "pass"))

        await self.step.do("flaky", attempt, retries=Retry(1, delay=2 * float(self.seconds)))
        await self.work("last")

    async def failing(self):
        await self.work("fail")

    async def cached(self):
        result = await self.step.run("install", self.ws, ["sh", "install.sh"], inputs=["install.sh", "lock"])
        await self.work("last")
        return [result.stdout.strip(), result.cached]

    async def carried(self):
        await self.work("carry", caches=["carried"])

    async def artifact(self):
        await self.work("pack", artifacts=["marks/pack"])

    async def sleeping(self):
        drawn = await self.step.do("draw", lambda: uuid.uuid4().hex)
        await self.work("first", drawn)
        await self.step.sleep("sleep", 4 * float(self.seconds))
        await self.work("last", drawn)

    async def listening(self):
        heard = []
        while "last" not in heard:
            heard.append((await self.step.wait_for_event("listen", type="news")).payload)
        await self.work("last")
        return heard

    async def parent(self):
        async def create(name):
            await self.env.workflows.create(params=[self.repo, self.sha, f"{self.job}-{name}-child {self.seconds}"])

        await asyncio.gather(self.step.do("a", lambda: create("a")), self.step.do("b", lambda: create("b")))

    async def child(self):
        await self.work("last")

    async def keyed(self):
        await self.work("exclusive", concurrency="key")

    async def terminated(self):
        await self.work("endless", concurrency="key")

    async def superseded(self):
        await self.work("endless")

    async def pull(self):
        await self.work("last")
        await self.step.do("comment", lambda: self.env.github.comment_on_pr(self.repo, self.change.pr, self.job))

    async def approved(self):
        await self.work("first")
        await self.work("deploy", environment="production", secrets=["KEY"], retries=2)

    rejected = left = approved

    async def docker(self):
        await self.work("first")
        await self.work("container", image="dynwf-test/busybox:latest")
        await self.work("last")
