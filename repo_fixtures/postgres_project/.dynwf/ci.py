from dynwf import Service, WorkflowEntrypoint, WorkflowEvent, WorkflowStep, build_image

# The database lasts as long as one command, and nothing else can reach it.
PASSWORD = "for-tests"
# Over TCP, since the image first runs a temporary server that answers only on a socket.
DATABASE = Service("postgres:17", env={"POSTGRES_PASSWORD": PASSWORD}, ready="pg_isready --host 127.0.0.1")


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event: WorkflowEvent, step: WorkflowStep) -> None:
        change = event.payload
        ws = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))
        image = await step.do("image", lambda: build_image(ws, tag="bookings-migrate"))

        # This runs in the image that was just built, once the database is ready. A second `migrate` must do nothing.
        await step.run(
            "test",
            ws,
            "migrate && migrate && psql --file tests/bookings.sql",
            image=image,
            services={"db": DATABASE},
            env={"PGHOST": "db", "PGUSER": "postgres", "PGPASSWORD": PASSWORD},
        )
