# A Prometheus rule file. docs/operations/monitoring.md has a runbook entry for each alert.
#
# The rules use only labels that QueueWorker sets itself, so they work with any scrape configuration. That is also why
# `namespace` is cut out of `pool`: a scrape's own label would name the operator's namespace.
# The alerts on a pool's conditions look back 2 minutes, across the gap while a standby takes over.
# Keep a threshold, such as `> 300`, at the end of its expression. The chart replaces it there.
groups:
  - name: queueworker
    rules:
      # Not increase() of a counter, which misses an OOM that came before the series' first scrape.
      # max_over_time keeps it firing after the pod that reported it has gone.
      - alert: QueueWorkerOutOfMemory
        expr: |
          label_replace(
            time() - max by (pool) (max_over_time(queueworker_last_oom_timestamp_seconds[15m])),
            "namespace", "$1", "pool", "(.+)/.+"
          ) < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: A job ran out of memory.
          description: Pool {{ $labels.pool }} ran out of memory {{ $value | humanizeDuration }} ago.
          runbook: docs/operations/monitoring.md#queueworkeroutofmemory

      # It counts runs, not jobs, so it fires before retries are used up. The windows are shorter than `for`,
      # so one failure in a quiet queue is not enough.
      - alert: QueueWorkerHighFailureRate
        expr: |
          label_replace(
            sum by (pool, queue) (
              rate(queueworker_runs_total{outcome=~"exception|crashed|timeout|oom_killed|invalid_args|lost_connection"}[5m])
            )
            / sum by (pool, queue) (rate(queueworker_runs_total[5m])),
            "namespace", "$1", "pool", "(.+)/.+"
          )
          > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Many runs are failing.
          description: "{{ $value | humanizePercentage }} of the runs of queue {{ $labels.queue }} fail in pool {{ $labels.pool }}."
          runbook: docs/operations/monitoring.md#queueworkerhighfailurerate

      - alert: QueueWorkerJobsFailing
        expr: |
          label_replace(
            max by (pool) (max_over_time(queueworker_pool_condition{condition="JobsFailing"}[2m])) == 1,
            "namespace", "$1", "pool", "(.+)/.+"
          )
        labels: {severity: warning}
        annotations:
          summary: A pool has had a burst of failures.
          description: The condition JobsFailing of pool {{ $labels.pool }} names the job and its error.
          runbook: docs/operations/monitoring.md#queueworkerjobsfailing

      - alert: QueueWorkerRolloutHalted
        expr: |
          label_replace(
            max by (pool) (max_over_time(queueworker_pool_condition{condition="Degraded", reason="RolloutHalted"}[2m])) == 1,
            "namespace", "$1", "pool", "(.+)/.+"
          )
        labels: {severity: warning}
        annotations:
          summary: A release has stopped itself.
          description: Jobs fail in the new pods of pool {{ $labels.pool }} and succeed in the old ones, which go on working.
          runbook: docs/operations/monitoring.md#queueworkerrollouthalted

      # A pool that is being paused may wait for its jobs for hours.
      - alert: QueueWorkerPoolNotReady
        expr: |
          label_replace(
            max by (pool) (max_over_time(queueworker_pool_ready[2m])) == 0
            unless max by (pool) (max_over_time(queueworker_pool_condition{condition="Ready", reason="Draining"}[2m])),
            "namespace", "$1", "pool", "(.+)/.+"
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pool stays not Ready.
          description: Pool {{ $labels.pool }} is not Ready. Its status names the cause.
          runbook: docs/operations/monitoring.md#queueworkerpoolnotready

      - alert: QueueWorkerLongWait
        expr: |
          label_replace(
            max by (pool, database, queue) (queueworker_oldest_wait_seconds and queueworker_queue_paused == 0),
            "namespace", "$1", "pool", "(.+)/.+"
          )
          > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs are waiting too long.
          description: A job of queue {{ $labels.queue }} in {{ $labels.database }} has been due for {{ $value | humanizeDuration }}.
          runbook: docs/operations/monitoring.md#queueworkerlongwait

      - alert: QueueWorkerNoWorker
        expr: |
          label_replace(
            max by (pool, database, queue) (
              queueworker_oldest_wait_seconds > 0 and queueworker_queue_workers == 0 and queueworker_queue_paused == 0
            ),
            "namespace", "$1", "pool", "(.+)/.+"
          )
          or max by (namespace, database, queue) (
            label_replace(queueworker_unserved_queue, "namespace", "$1", "pool_namespace", "(.*)")
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Jobs are due and no worker takes them.
          description: Queue {{ $labels.queue }} in {{ $labels.database }} has due jobs and no live worker.
          runbook: docs/operations/monitoring.md#queueworkernoworker

      # Operator and workers take different routes to the database, and either can be cut alone. A pool that is
      # Ready and whose workers are connected does without the operator's route.
      - alert: QueueWorkerDatabaseUnreachable
        expr: |
          label_replace(
            max by (pool) (queueworker_database_connections) == 0
            or (
              max by (pool) (queueworker_database_up) == 0
              unless (max by (pool) (queueworker_pool_ready) == 1 and max by (pool) (queueworker_database_connections) > 0)
            ),
            "namespace", "$1", "pool", "(.+)/.+"
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A pool cannot reach its database.
          description: The operator, or every worker, cannot reach the database of pool {{ $labels.pool }}.
          runbook: docs/operations/monitoring.md#queueworkerdatabaseunreachable

      - alert: QueueWorkerNoLeader
        expr: label_replace(max by (lease) (queueworker_operator_leader) == 0, "namespace", "$1", "lease", "(.+)/.+")
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The QueueWorker operator runs, but no replica leads.
          description: No replica holds the Lease {{ $labels.lease }}. Pools are not scaled, and OOMs are not settled.
          runbook: docs/operations/monitoring.md#queueworkernoleader

      - alert: QueueWorkerOperatorDown
        expr: absent(queueworker_operator_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The QueueWorker operator is down or not scraped.
          description: Pools are not scaled, OOMs are not settled, and the alerts on queues cannot fire.
          runbook: docs/operations/monitoring.md#queueworkeroperatordown
