"""What follows a run that did not succeed. Worker, rescue and operator all ask here."""

import random

from msgspec import Struct
from msgspec.structs import replace

from queueworker.rules.call_options import with_its_tries
from queueworker.rules.job import ClaimedJob, Outcome, Policy, Run
from queueworker.rules.names import hook_name

# A loss is a worker that went down with the job, where nothing shows why. After two the job runs alone, and the third
# fails it.
LOSSES_BEFORE_ISOLATION = 2
LONGEST_BACKOFF = 3600.0

_SUSPECT = (Outcome.OOM_SUSPECT, Outcome.EVICTED)
_FREE = (*_SUSPECT, Outcome.WORKER_LOST, Outcome.INTERRUPTED, Outcome.NOT_STARTED)


class Transition(Struct, frozen=True, kw_only=True):
    """A run, and the job's state after it: failed if there is a `failure_reason`, else waiting again."""

    id: int
    claim: int
    outcome: Outcome
    error: str | None
    started: int | None
    ended: int | None
    peak_memory: int | None
    queue: str
    attempts: int
    exceptions: int
    losses: int
    isolate: bool
    delay: float | None = None  # None: keeps its place in line
    failure_reason: str | None = None
    hook: str | None = None
    # What holds instead if the run has saved a checkpoint. Only the database knows that for sure, so it chooses.
    if_saved: "Transition | None" = None


def decide(job: ClaimedJob, run: Run, policy: Policy) -> Transition:
    transition = _decide(job, run, policy)
    if not job.losses and not transition.losses:
        return transition
    # A run that saved a checkpoint has made progress, so its losses are forgiven. A suspect of an OOM still runs alone.
    cleared = _decide(replace(job, losses=0), run, policy)
    isolate = cleared.isolate and run.outcome is not Outcome.WORKER_LOST
    return replace(transition, if_saved=replace(cleared, losses=0, isolate=isolate))


def _decide(job: ClaimedJob, run: Run, policy: Policy) -> Transition:
    convicted = _is_convicted(job, run)
    outcome = Outcome.OOM_KILLED if convicted and run.outcome is Outcome.OOM_SUSPECT else run.outcome
    unchanged = Transition(
        id=job.id,
        claim=job.claim,
        outcome=outcome,
        error=run.error,
        started=run.started,
        ended=run.ended,
        peak_memory=run.peak_memory,
        queue=job.queue,
        attempts=job.attempts,
        exceptions=job.exceptions,
        losses=job.losses,
        isolate=job.isolate,
    )
    if outcome is Outcome.CANCELLED or run.expired:
        return unchanged  # the database knows of the request or the deadline, and cancels any such job that comes back
    policy = with_its_tries(job, policy)
    free = outcome in _FREE and not convicted
    after = _free(unchanged, run, policy) if free else _charged(unchanged, job, run, policy)
    return replace(after, hook=hook_name(job.name)) if after.failure_reason and policy.has_hook else after


def _is_convicted(job: ClaimedJob, run: Run) -> bool:
    """Whether an isolation run that ended in an OOM or an eviction fails the job.

    Without clear evidence the node may have run out, so only the third such loss counts against the job.
    """
    if run.outcome not in _SUSPECT or not job.isolate:
        return False
    return job.losses >= LOSSES_BEFORE_ISOLATION if run.guilty is None else run.guilty


def _free(after: Transition, run: Run, policy: Policy) -> Transition:
    if policy.at_most_once:
        return replace(after, failure_reason="interrupted")
    match after.outcome:
        case Outcome.WORKER_LOST if after.isolate and after.losses >= LOSSES_BEFORE_ISOLATION:
            return replace(after, failure_reason="worker_lost")
        case Outcome.WORKER_LOST:
            losses = after.losses + 1
            return replace(after, losses=losses, isolate=after.isolate or losses >= LOSSES_BEFORE_ISOLATION)
        case Outcome.EVICTED if run.guilty is False:
            return after
        case Outcome.OOM_SUSPECT | Outcome.EVICTED:
            # Isolate it even if a visitor caused the OOM, because an isolation run waits until the visitor has left.
            return replace(after, losses=after.losses + (after.isolate and run.guilty is None), isolate=True)
    return after


def _charged(before: Transition, job: ClaimedJob, run: Run, policy: Policy) -> Transition:
    # The run ended by itself, so the job is no longer suspected of killing workers.
    after = replace(before, attempts=before.attempts + 1, losses=0, isolate=False)
    reason, delay = after.outcome.value, backoff(policy, after.attempts, random.random())
    match after.outcome:
        case Outcome.EXCEPTION | Outcome.CRASHED:
            after = replace(after, exceptions=after.exceptions + 1)
            final = run.final or (after.outcome is Outcome.CRASHED and not policy.retry_crashes)
            retry = not final and (policy.max_exceptions is None or after.exceptions < policy.max_exceptions)
        case Outcome.RELEASED | Outcome.LOST_CONNECTION:
            retry, reason, delay = True, "tries_exhausted", run.delay
        case Outcome.TIMEOUT:
            retry = not policy.fail_on_timeout
        case Outcome.OOM_KILLED if policy.oom_queue not in (None, after.queue):
            return replace(after, queue=policy.oom_queue)
        case _:
            retry = False

    run_time = ((run.ended or 0) - (run.started or 0)) / 1e9
    in_time = policy.retry_until is None or job.retrying_for + run_time + delay <= policy.retry_until
    if retry and in_time and after.attempts < policy.tries:
        return replace(after, delay=delay)
    return replace(after, failure_reason=reason)


def backoff(policy: Policy, attempts: int, jitter: float) -> float:
    """Seconds to wait after that many tries. `jitter`, from 0 to 1, spreads jobs that failed together."""
    if policy.backoff:
        return policy.backoff[min(attempts, len(policy.backoff)) - 1]
    return min(2.0 ** min(attempts, 30), LONGEST_BACKOFF) * (1 + jitter) / 2
