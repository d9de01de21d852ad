-- The claim's part in limits: which of the jobs that it has locked have room, and counting their starts.

-- Of these jobs, in order, the ones that may start. Those without room are parked, with others of their keys.
--
-- The jobs from number p_first_prefetched on would wait in the worker for up to 0.25 s, so a rate has to count them for
-- that much longer. For a window of 25 s or less, that loses 1% of the rate or more. So such a rate's jobs are not
-- prefetched while it has parked jobs. A rate of over 1,000 a second is exempt, since only prefetching can reach it.
CREATE FUNCTION routine.admit(p_tids tid[], p_first_prefetched integer) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v_admitted bigint[];
    v_refused bigint[];
    v_full_keys text[];
BEGIN
    -- Claims of one key take turns. Keys share 64 locks, since one for each would overflow the server's table of locks.
    -- They are taken in order, and held until the commit.
    PERFORM pg_advisory_xact_lock(7178, share) FROM (
        SELECT DISTINCT hashtext(limit_key) & 63 AS share FROM queueworker.job WHERE ctid = ANY (p_tids) ORDER BY 1 OFFSET 0
    ) AS shares;

    WITH numbered AS (
        SELECT n, id, name, limit_key, row_number() OVER (PARTITION BY limit_key ORDER BY n) AS of_key,
               row_number() OVER (PARTITION BY limit_key, name ORDER BY n) AS of_name
        FROM unnest(p_tids) WITH ORDINALITY AS locked (tid, n), LATERAL (
            SELECT id, name, limit_key FROM queueworker.job WHERE ctid = tid OFFSET 0
        ) AS j
    ), looked_up AS (
        -- The first job of each key and name looks up what all of them need.
        SELECT * FROM numbered j LEFT JOIN LATERAL (
            SELECT least(places, starts) AS room,
                   CASE WHEN r.rate_window <= 25 AND r.rate_count <= 1000 * r.rate_window THEN (
                       SELECT true FROM queueworker.job WHERE limit_key = j.limit_key AND waits_for = 'limit' LIMIT 1
                   ) END AS forbids_prefetch
            FROM queueworker.job_rule r, routine.room_of(j.limit_key, r)
            WHERE r.name = j.name AND j.of_name = 1 AND j.limit_key IS NOT NULL OFFSET 0
        ) AS its_limit ON true
    ), judged AS (
        SELECT n, id, limit_key, (of_key > min(room) OVER alike) IS TRUE AS refused,
               (n >= p_first_prefetched AND bool_or(forbids_prefetch) OVER alike) IS TRUE AS ends_claim
        FROM looked_up WINDOW alike AS (PARTITION BY limit_key, name)
    ), in_order AS (
        SELECT *, bool_or(ends_claim AND NOT refused) OVER (ORDER BY n) AS past_the_end FROM judged
    )
    SELECT array_agg(id ORDER BY n) FILTER (WHERE NOT refused AND NOT past_the_end),
           array_agg(id) FILTER (WHERE refused), array_agg(DISTINCT limit_key) FILTER (WHERE refused)
    INTO v_admitted, v_refused, v_full_keys FROM in_order;

    IF v_refused IS NOT NULL THEN
        PERFORM routine.park(v_refused || ARRAY(
            SELECT id FROM queueworker.job
            WHERE limit_key = ANY (v_full_keys) AND waits_for IS DISTINCT FROM 'limit' AND num_nonnulls(waits_for, claim_id) = 0
              AND ctid NOT IN (SELECT unnest(p_tids))
            LIMIT 2000 FOR NO KEY UPDATE SKIP LOCKED
        ));
    END IF;
    RETURN coalesce(v_admitted, '{}');
END $$;

-- Count these jobs, which have just been claimed, against their rates. Starts that lie within a hundredth of the window
-- share a row, and count until the last of them expires. Each counts as starting p_wait seconds from now,
-- which is the longest that it can wait in its worker.
CREATE FUNCTION routine.count_starts(p_ids bigint[], p_wait double precision) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_started timestamptz := clock_timestamp() + make_interval(secs => p_wait);
BEGIN
    WITH started AS MATERIALIZED (
        SELECT limit_key AS k, jobs AS added, v_started + span * 1.01 AS expiry, (
            SELECT ctid FROM queueworker.limit_start
            WHERE limit_key = j.limit_key AND expires_at BETWEEN v_started + span AND v_started + span * 1.01 LIMIT 1
        ) AS shared
        FROM (
            SELECT limit_key, count(*) AS jobs, max(name) AS name FROM queueworker.job WHERE id = ANY (p_ids) GROUP BY limit_key OFFSET 0
        ) AS j, LATERAL (
            SELECT make_interval(secs => rate_window) AS span FROM queueworker.job_rule WHERE name = j.name OFFSET 0
        ) AS rate
        WHERE limit_key IS NOT NULL AND span IS NOT NULL
    ), joined AS (
        UPDATE queueworker.limit_start s SET jobs = jobs + added, started_at = greatest(started_at, v_started)
        FROM started WHERE s.ctid = shared RETURNING k
    )
    INSERT INTO queueworker.limit_start (limit_key, started_at, expires_at, jobs)
    SELECT k, v_started, expiry, added FROM started WHERE k NOT IN (SELECT k FROM joined);
END $$;

-- Take back the count of a job that was claimed and never started, if that count has not expired. Nothing says which row
-- has it, so it comes off the row that expires first, which never frees a start too early. If that row is locked the
-- count stays, since waiting for a claim could deadlock.
CREATE FUNCTION routine.uncount_start(p_name text, p_key text, p_claim bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_window_began timestamptz := now() - make_interval(secs => (routine.rule_for(p_name, NULL)).rate_window);
BEGIN
    UPDATE queueworker.limit_start SET jobs = jobs - 1 WHERE ctid = (
        SELECT ctid FROM queueworker.limit_start
        WHERE ctid = (
            SELECT ctid FROM queueworker.limit_start
            WHERE limit_key = p_key AND expires_at > now() AND started_at > v_window_began AND jobs > 0
            ORDER BY expires_at LIMIT 1
        ) AND (SELECT claimed_at FROM queueworker.claim WHERE id = p_claim) > v_window_began
        FOR NO KEY UPDATE SKIP LOCKED
    );
END $$;
