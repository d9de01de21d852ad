-- What the duplicates of a transaction do to their twins when it commits.

-- Take a locked job out of its line, because its time, priority or keys are changing. The next claim that reaches it
-- lines it up again.
CREATE FUNCTION routine.leave_line(j queueworker.job) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF num_nonnulls(j.lined_up_by, j.limit_key) > 0 THEN
        UPDATE queueworker.job SET waits_for = NULL, lined_up_by = NULL, limit_key = NULL, fair_key = NULL, turn = NULL, lane = ''
        WHERE id = j.id;
    END IF;
    IF j.limit_key IS NOT NULL THEN
        PERFORM routine.after_end(ARRAY[routine.ending_of(j.name, j.queue, j.limit_key, NULL, NULL)], 'ready');
    END IF;
END $$;

-- The job's `expires`, or its rule's if the job was enqueued before that rule was declared. Null once it has run.
CREATE FUNCTION routine.expires_under(j queueworker.job, r queueworker.job_rule) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN NOT j.has_runs THEN coalesce(j.expires, make_interval(secs => r.expires)) END
$$;

-- Give a claimed twin the duplicate's deadline, and nothing else: it may still be waiting in its worker, and expire
-- there. False if it has expired already.
CREATE FUNCTION routine.prolong_twin(c queueworker.duplicate, r queueworker.job_rule) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.job j SET expires = routine.lasting_until(run_at, routine.expires_under(j, r), c.expires_at)
    WHERE id = c.twin_id;
    RETURN FOUND OR NOT EXISTS (
        SELECT FROM queueworker.finished_job WHERE id = c.twin_id AND error = 'It expired before it could start.'
    );
END $$;

-- Give a waiting twin what a duplicate asks for. False if it has started or ended.
CREATE FUNCTION routine.change_twin(p_id bigint, c queueworker.duplicate, r queueworker.job_rule) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    j queueworker.job;
    v_latest timestamptz;
    v_run_at timestamptz;
    v_expires interval;
    v_debounced boolean := r.debounce IS NOT NULL;
    v_takes_args boolean;
BEGIN
    SELECT * INTO j FROM queueworker.job WHERE id = p_id AND claim_id IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    -- If a job has enqueued its own continuation and someone else has called it too, the other caller's arguments win.
    v_takes_args := v_debounced AND (j.continues OR NOT c.continues);
    v_expires := routine.expires_under(j, r);
    v_latest := greatest(j.run_at, j.created_at + make_interval(secs => r.debounce_max));
    v_run_at := CASE
        WHEN j.has_runs THEN j.run_at  -- or frequent calls would use up its tries in a moment
        WHEN NOT v_debounced THEN least(j.run_at, greatest(c.run_at, v_now))
        WHEN v_latest > v_now THEN least(routine.wanted_at(c.run_at, r.debounce), v_latest)
        ELSE j.run_at
    END;
    IF j.next_key IS NOT NULL THEN
        -- Its predecessor may end while we have it locked, and then skips it. So make a promotion look at it again.
        j.waits_for := 'time';
        v_run_at := greatest(v_run_at, v_now);
    ELSIF j.waits_for = 'time' OR v_run_at <> j.run_at OR c.priority > j.priority THEN
        PERFORM routine.leave_line(j);
        j.waits_for := CASE WHEN v_run_at > v_now THEN 'time' END;
    END IF;
    UPDATE queueworker.job
    SET run_at = v_run_at, waits_for = j.waits_for, priority = greatest(priority, c.priority), contended = contended OR NOT c.holds,
        args = CASE WHEN v_takes_args THEN c.args ELSE args END, meta = CASE WHEN v_takes_args THEN c.meta ELSE meta END,
        continues = continues AND c.continues,
        expires = routine.lasting_until(v_run_at, v_expires, greatest(routine.expires_at(j.run_at, v_expires), c.expires_at))
    WHERE id = p_id;
    -- The job leaves its line only if the new arguments change its keys. Otherwise a stream of calls would keep sending
    -- it to the back.
    IF v_takes_args AND c.args <> j.args AND j.lined_up_by IS NOT NULL AND EXISTS (
        SELECT FROM queueworker.job, routine.keys_of(r, ARRAY[p_id]) AS new
        WHERE job.id = p_id AND lined_up_by IS NOT NULL
          AND (new.limit_key COLLATE "C", new.fair_key) IS DISTINCT FROM (job.limit_key, job.fair_key)
    ) THEN
        PERFORM routine.leave_line(j);
        j.waits_for := NULL;
    END IF;
    IF v_debounced AND j.has_runs THEN  -- the call asks for a whole run, and what was saved is from before it
        DELETE FROM queueworker.checkpoint WHERE job_id = p_id;
    END IF;
    -- Workers skip a locked job, and a stream of calls keeps it locked most of the time. So each call wakes the
    -- workers, or gives a successor its key.
    IF j.waits_for IS NULL THEN
        PERFORM queueworker.wake(j.queue);
    ELSIF j.next_key IS NOT NULL AND NOT EXISTS (SELECT FROM queueworker.job WHERE name = j.name AND unique_key = j.next_key) THEN
        PERFORM routine.try_for_key(p_id);
    END IF;
    RETURN true;
END $$;

-- Apply this transaction's duplicates, in the order of their keys so that two commits do not deadlock. All calls with
-- one key are merged first, since each update of a row in one transaction is slower than the last.
CREATE FUNCTION routine.apply_duplicates(p_spare boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c queueworker.duplicate;
    r queueworker.job_rule;
    t routine.twin;
    v_id bigint;
BEGIN
    FOR c IN
        WITH own AS (DELETE FROM queueworker.duplicate WHERE transaction = pg_current_xact_id() RETURNING *)
        SELECT DISTINCT ON (name, key)
               name, key, queue, max(priority) OVER alike, min(run_at) OVER alike, rule, meta, args,
               max(expires_at) OVER alike, continues, bool_and(claimed) OVER alike, twin_id, bool_and(holds) OVER alike,
               transaction, number
        FROM own WINDOW alike AS (PARTITION BY name, key) ORDER BY name, key, continues, number DESC
    LOOP
        r := routine.rule_for(c.name, c.rule);
        CONTINUE WHEN CASE WHEN c.claimed THEN routine.prolong_twin(c, r) ELSE routine.change_twin(c.twin_id, c, r) END;
        LOOP  -- again only if the key's jobs change between two statements
            t := routine.find_twin(c.name, c.key);
            EXIT WHEN NOT t.is_running AND routine.change_twin(t.id, c, r);
            -- Add a successor even if the key seems free, since an open transaction may have taken it.
            v_id := routine.add_successor(c, r, NULL, p_spare);
            CONTINUE WHEN v_id IS NULL;
            PERFORM routine.try_for_key(v_id) WHERE t.is_running IS NOT TRUE;
            EXIT;
        END LOOP;
    END LOOP;
END $$;

-- False if it had to wait 100 ms for a lock. It has then released its own locks, since the other transaction may be
-- waiting for one of them, and a deadlock would cost the application its transaction.
CREATE FUNCTION routine.try_to_apply_duplicates(p_spare boolean) RETURNS boolean LANGUAGE plpgsql
SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM routine.apply_duplicates(p_spare);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
