"""What the parts tell whoever measures them. This one does nothing; one that does must be quick, and never raise."""


class Observer:
    def committed(self, seconds: float) -> None:
        """Called on the thread that wrote."""

    def stretch_began(self, run_id: str, scope: str, waited: float | None, *, is_first: bool) -> None:
        """`waited` is from the run's creation or wake, where that is known."""

    def step_ended(self, kind: str, status: str, seconds: float) -> None:
        pass

    def command_ended(self, seconds: float, *, ok: bool, in_docker: bool) -> None:
        pass

    def cache_asked(self, *, hit: bool) -> None:
        pass
