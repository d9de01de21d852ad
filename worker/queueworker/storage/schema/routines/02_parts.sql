-- The model of dependencies. A pipeline is made of parts, and a part is a job or a batch. Where either may be meant,
-- a job goes by its id and a batch by its negated id.
--
-- A part waits for one other part at most, its `after_id`:
--
--     a later step of a chain               for the step before it, whose `next_id` leads back to it
--     the first part of a completion job    for its batch to finish on its `occasion`
--     the first part of a member            for its batch to have its turn, if that has to wait too
--
-- A chain has no row of its own. In a batch, all its steps have the batch's id, and only the last counts as a member.
--
-- One rule covers success, failure, cancel and retry: a part follows what it waits for. If B waits for A, then B starts
-- when A succeeds, is cancelled when A fails or is cancelled, and comes back when A is retried. See 08_following.sql.
--
-- Locks go in one order: jobs that are not dependent, then pipelines by id, then dependent jobs and batches.
-- A pipeline's lock is the row of its first batch. A chain without any batch has none, and is locked step by step.

-- Whether a job is still waiting for its `after_id`. A unique job's successor also waits for a 'predecessor', but has
-- no `after_id`, and so is not dependent.
CREATE FUNCTION routine.is_dependent(p_waits_for text, p_after bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT p_after IS NOT NULL AND coalesce(p_waits_for, '') IN ('predecessor', 'batch')
$$;

-- The `waits_for` of a dependent job.
CREATE FUNCTION routine.dependency(p_after bigint, p_batch bigint, p_occasion text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_after = -p_batch AND p_occasion IS NOT NULL THEN 'batch' WHEN p_after IS NOT NULL THEN 'predecessor' END
$$;

-- Whether a job was cancelled only because the part before it did not succeed.
CREATE FUNCTION routine.has_followed(p_cancelled_by text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(p_cancelled_by, '') IN ('failed_step', 'cancelled_step')
$$;

-- How a finished job counts for its batch and its next step. A step that was cancelled by an earlier step's failure
-- counts as failed, so that a batch sees a broken chain as a failed member.
CREATE FUNCTION routine.outcome(p_state text, p_cancelled_by text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_cancelled_by = 'failed_step' THEN 'failed' ELSE p_state END
$$;

-- How a batch's members have ended as a whole, or 'pending'. A batch that never had its turn gets the outcome of what
-- it waited for. The counts are checked beside `finished_at`, because a retry lowers them before `review_batch` clears
-- that.
CREATE FUNCTION routine.verdict(b queueworker.batch) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN b.finished_at IS NULL OR b.succeeded + b.failed + b.cancelled < b.total THEN 'pending'
                WHEN b.awaited <> 'succeeded' THEN b.awaited
                WHEN b.failed > b.allowed_failures THEN 'failed'
                WHEN b.cancelled > 0 OR num_nonnulls(b.cancelled_at, b.cancelled_by) > 0 THEN 'cancelled'
                ELSE 'succeeded' END
$$;

-- How the thing that a part waits for has ended: 'succeeded', 'failed', 'cancelled', or 'pending' if it has not.
-- What has been deleted counts as cancelled.
CREATE FUNCTION routine.awaited(p_after bigint, p_batch bigint, p_occasion text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    b queueworker.batch;
BEGIN
    IF p_after > 0 THEN
        RETURN coalesce(
            (SELECT routine.outcome(state, cancelled_by) FROM queueworker.finished_job WHERE id = p_after),
            (SELECT 'pending' FROM queueworker.job WHERE id = p_after),
            'cancelled'
        );
    END IF;
    SELECT * INTO b FROM queueworker.batch WHERE id = -p_after;
    RETURN CASE
        WHEN b.id IS NULL THEN 'cancelled'
        WHEN b.id IS DISTINCT FROM p_batch THEN b.outcome
        WHEN p_occasion IS NULL THEN CASE WHEN b.awaited = 'failed' THEN 'cancelled' ELSE b.awaited END
        WHEN routine.verdict(b) = 'pending' THEN 'pending'
        WHEN b.awaited <> 'succeeded' THEN 'cancelled'
        WHEN p_occasion = 'on_finish' OR (p_occasion = 'on_success') = (routine.verdict(b) = 'succeeded') THEN 'succeeded'
        ELSE 'cancelled'
    END;
END $$;

-- Whether anything comes after this batch.
CREATE FUNCTION routine.is_awaited(p_batch bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queueworker.batch WHERE id = p_batch AND (completions <> '{}' OR num_nonnulls(next_id, parent_id) > 0));
END $$;

-- A batch, its parent, and so on outwards. `occasion` is null where the inner part is a member of that batch, and else
-- says which completion job it is.
CREATE FUNCTION routine.around(p_batch bigint, p_occasion text) RETURNS TABLE (id bigint, occasion text)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE around (id, occasion) AS (
        SELECT p_batch, p_occasion COLLATE "C" WHERE p_batch IS NOT NULL
        UNION ALL
        SELECT parent.* FROM around, LATERAL (
            SELECT parent_id, occasion FROM queueworker.batch WHERE id = around.id AND parent_id IS NOT NULL OFFSET 0
        ) AS parent
    )
    SELECT * FROM around
$$;

-- A batch and the batches among its members, at any depth. With p_completions, those among completion jobs too.
CREATE FUNCTION routine.within(p_batch bigint, p_completions boolean) RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    WITH RECURSIVE nested (id) AS (
        SELECT p_batch
        UNION ALL
        SELECT child.id FROM nested, LATERAL (
            SELECT id FROM queueworker.batch WHERE parent_id = nested.id AND (p_completions OR occasion IS NULL) OFFSET 0
        ) AS child
    )
    SELECT id FROM nested
$$;

-- Lock these jobs and their pipelines in the order given at the top. A transaction with several statements calls this
-- first, or their locks together could break that order and deadlock.
CREATE FUNCTION routine.lock_with_pipelines(p_ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM FROM queueworker.job WHERE id = ANY (p_ids) AND NOT routine.is_dependent(waits_for, after_id)
    ORDER BY id FOR NO KEY UPDATE;
    PERFORM FROM queueworker.batch WHERE id = ANY (ARRAY(
        SELECT coalesce(pipeline_id, batch_id) FROM queueworker.job WHERE id = ANY (p_ids)
        UNION
        SELECT coalesce(pipeline_id, batch_id) FROM queueworker.finished_job WHERE id = ANY (p_ids)
    )) ORDER BY id FOR NO KEY UPDATE;
END $$;
