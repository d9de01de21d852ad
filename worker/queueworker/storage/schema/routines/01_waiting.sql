-- What "waiting" means, for every figure: the job needs nothing but a worker. The planner inlines these functions, so a
-- query that calls them still uses the indexes named here.

-- Due, and not claimed. The index is job_due.
CREATE FUNCTION routine.is_claimable(p_waits_for text, p_claim bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT p_waits_for IS NULL AND p_claim IS NULL
$$;

-- The sort key among jobs of one priority, in job_due and job_parked: the turn under `fair_by`, else run_at.
CREATE FUNCTION routine.place(p_turn bigint, p_run_at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(to_timestamp(p_turn), p_run_at)
$$;

-- Its time has come, but no worker has promoted it yet, as in a pool at zero. The index is job_timed.
CREATE FUNCTION routine.is_overdue(p_waits_for text, p_run_at timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT p_waits_for = 'time' AND p_run_at <= now()
$$;

CREATE FUNCTION routine.is_waiting(p_waits_for text, p_claim bigint, p_run_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT routine.is_claimable(p_waits_for, p_claim) OR routine.is_overdue(p_waits_for, p_run_at)
$$;

-- Since when a waiting job has needed a worker. Null for one with a limit, since it may be the limit that kept it.
CREATE FUNCTION routine.waiting_since(p_run_at timestamptz, p_created_at timestamptz, p_limit_key text)
RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_limit_key IS NULL THEN greatest(p_run_at, p_created_at) END
$$;
