"""Whether a failed attempt is followed by another, and when."""

from ci_service.engine.protocol import Do, Failure, RetryPolicy
from ci_service.engine.steps import Step

PASSING_FAULTS = RetryPolicy(limit=5, delay=1, backoff="exponential")


def delay_before(retry: int, policy: RetryPolicy) -> float | None:
    """None if the policy allows no such retry."""
    if retry > policy.limit:
        return None
    return policy.delay * {"constant": 1.0, "linear": retry, "exponential": 2.0 ** min(retry - 1, 64)}[policy.backoff]


def retry_delay(step: Step, failure: Failure) -> float | None:
    assert isinstance(step.plan, Do)
    if failure.type in ("NonRetryableError", "Interrupted"):
        return None
    # Nobody asked for a retry, so it must not repeat what may have been a deploy.
    default = PASSING_FAULTS if failure.type == "PassingFault" and not step.unsafe else None
    policy = step.plan.retry or default
    return delay_before(step.attempts, policy) if policy else None
