-- A job is waiting when a worker is all that it needs. Every figure uses these definitions. The planner writes them
-- into the query, where each half finds its index.

-- In job_due.
CREATE FUNCTION routine.is_claimable(p_waits_for text, p_claim bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT p_waits_for IS NULL AND p_claim IS NULL
$$;

-- What orders the jobs of one lane and priority in job_due, and those of one line in job_parked.
CREATE FUNCTION routine.place(p_turn bigint, p_run_at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(to_timestamp(p_turn), p_run_at)
$$;

-- Still in job_timed, because no worker has promoted it yet, as in a pool at zero.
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
