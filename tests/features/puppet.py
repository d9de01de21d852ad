"""A worker that takes each step only when the test says so, for orders of events that real ones meet by chance."""

import uuid

from queueworker.rules.job import Outcome, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.storage.schedules.in_code import declare_schedules
from queueworker.storage.schedules.ticks import Ticker
from queueworker.storage.workers import claims, declarations, registry
from queueworker.storage.workers.results import Results, record


class Puppet:
    def __init__(self, database, limits, *, app="shop:app", declare=True, queues=("default",), **registration):
        """`limits` has the job names that it knows, each with its limit, its whole policy or None."""
        self.database = database
        self._last_lanes = {}
        self.registration = registry.Registration(
            id=uuid.uuid4().hex[:16],
            name="puppet",
            app=app,
            pod_uid="pod",
            queues=list(queues),
            concurrency=1,
            lease=3600,
            policies={name: it if isinstance(it, Policy) else Policy(limit=it) for name, it in limits.items()},
            **registration,
        )
        self._ticker = Ticker()
        registry.register(database, self.registration)
        if declare:
            self.declare_limits()

    def declare_limits(self):
        declarations.declare_limits(self.database, self.registration)

    def keep_schedules(self):
        self._ticker.in_code = declare_schedules(self.database, self.registration)
        while not self._ticker.tick(self.database):
            pass

    def claim(self, limit=100, *, queues=None, prefetch=False):
        """Asks again for as long as a real worker would do so at once."""
        while True:
            request = claims.ClaimRequest(
                worker_id=self.registration.id,
                queues=queues or self.registration.queues,
                modes=dict.fromkeys(self.registration.policies, "prefetch" if prefetch else "single"),
                free=1 if prefetch else limit,
                limit=limit,
                empty=False,
                last_lanes=self._last_lanes,
            )
            reply = claims.claim(self.database, request)
            if reply.jobs:
                self._last_lanes[reply.jobs[0].queue] = reply.status.lane
            if reply.jobs or reply.status.ask_again_in is None or reply.status.ask_again_in > 0:
                return reply.jobs

    def record(self, succeeded=(), failed=(), not_started=()):
        results = Results(transitions=[decide(job, Run(Outcome.EXCEPTION, "no"), Policy()) for job in failed])
        results.transitions += [decide(job, Run(Outcome.NOT_STARTED), Policy()) for job in not_started]
        results.add_successes(list(succeeded), *[[0] * len(succeeded)] * 3)
        assert record(self.database, results, "puppet", 3600) == 0

    def leave(self):
        registry.deregister(self.database, self.registration.id)
