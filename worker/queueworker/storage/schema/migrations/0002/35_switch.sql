-- The switch from the old columns to the new ones. The routines and the interface are installed in this transaction.
IF to_regclass('queueworker.jobs') IS NOT NULL THEN
    LOCK queueworker.jobs;  -- and the tables under it, in the order in which its readers lock them
    -- It must let go of the old columns. Dropping it would take users' own views and grants along.
    CREATE OR REPLACE VIEW queueworker.any_job AS SELECT (NULL::queueworker.any_job).* WHERE false;
END IF;
LOCK queueworker.job;

SET LOCAL enable_seqscan = off;
UPDATE queueworker.job
SET waits_for = CASE WHEN scheduled THEN coalesce(held_for, 'time') END,
    delay = CASE WHEN held_for IN ('predecessor', 'batch') AND run_at > created_at THEN run_at - created_at END,
    batch_id = CASE WHEN occasion IS NULL THEN batch_id ELSE -after_id END
WHERE waits_for IS DISTINCT FROM CASE WHEN scheduled THEN coalesce(held_for, 'time') END;
ALTER TABLE queueworker.job DROP scheduled, DROP held_for;

-- Claims change only now, because a worker of version 1 that thawed after the step `workers` could still record its results.
-- The id is now a random number that the worker chooses, because a sequence goes back in a failover or a restore.
ALTER TABLE queueworker.claim
    ALTER id DROP IDENTITY,
    DROP number,
    -- Jobs that are still under it. It is counted down together with each result, and the row goes at 0.
    ADD remaining integer CHECK (remaining >= 0);
UPDATE queueworker.claim c
SET remaining = (SELECT count(*) FROM queueworker.job j WHERE j.id = ANY (c.job_ids) AND j.claim_id = c.id);
ALTER TABLE queueworker.claim ALTER remaining SET NOT NULL;

-- The options of a job name that the database applies, as workers have declared them. The columns are rules.job.Rule.
ALTER TABLE queueworker.job_limit RENAME TO job_rule;
ALTER INDEX queueworker.job_limit_pkey RENAME TO job_rule_pkey;
ALTER TABLE queueworker.job_rule
    ADD expires double precision,
    ADD debounce double precision,
    ADD debounce_max double precision,
    ADD debounce_defaults jsonb,
    ADD limit_group text COLLATE "C",
    ADD fair_args jsonb;  -- the arguments whose values take turns, each with its default
-- What routine.mark_of gives for the rule. It is stored because every claim reads it for every rule.
ALTER TABLE queueworker.job_rule ADD mark integer GENERATED ALWAYS AS (
    CASE WHEN num_nonnulls(concurrency, rate_count, fair_args) > 0 THEN hashtext(
        (coalesce(concurrency, rate_count) IS NULL)::text || quote_nullable(limit_group)
        || quote_nullable(key_args::text) || quote_nullable(fair_args::text)
    ) END
) STORED;

-- When the system cancelled these jobs. Null if they succeeded.
ALTER TABLE queueworker.expiry ADD cancelled_at timestamptz;

-- Jobs that version 1 has parked keep their keys until their check comes, and are then lined up anew.
ALTER TABLE queueworker.limit_check DROP name;
CREATE INDEX limit_check_key ON queueworker.limit_check (limit_key);

-- Version 1 kept its routines under plain names. Those that are not listed here are replaced by the interface.
IF to_regproc('queueworker.insert_jobs') IS NOT NULL THEN
    DROP ROUTINE
        queueworker.admit, queueworker.admit_key, queueworker.after_end, queueworker.apply, queueworker.cancel_waiting,
        queueworker.check_in, queueworker.claim_jobs, queueworker.claimed_jobs, queueworker.count_in_batch,
        queueworker.count_starts, queueworker.describe, queueworker.ending_of, queueworker.fail, queueworker.hold_twin,
        queueworker.insert_jobs_until_migrated, queueworker.limit_key, queueworker.link, queueworker.lock_next,
        queueworker.lock_with_batches, queueworker.memory_limit_of, queueworker.moment, queueworker.park,
        queueworker.park_at_head, queueworker.promote, queueworker.prune, queueworker.requeue, queueworker.restore,
        queueworker.settle, queueworker.settle_oom, queueworker.succeed, queueworker.take, queueworker.unclaim,
        queueworker.unhold;
    DROP TYPE queueworker.ending, queueworker.transition;
    -- The new one has more parameters. Dropping this one would fail the calls that are waiting for this step.
    ALTER FUNCTION queueworker.enqueue RENAME TO enqueue_of_version_1;

    -- Batches now draw their ids from the sequence of jobs. An application that has not been deployed yet still draws
    -- from the old one, so that gets a million ids to itself.
    PERFORM setval('queueworker.job_id_seq', 1000000 + setval(
        'queueworker.batch_id_seq', greatest(nextval('queueworker.job_id_seq'), nextval('queueworker.batch_id_seq'))
    ));

    -- The other call of an application that has not been deployed yet; see the step `producers`.
    CREATE OR REPLACE FUNCTION queueworker.seal_batch() RETURNS bigint LANGUAGE plpgsql AS $$
    DECLARE
        v_batch bigint := currval('queueworker.batch_id_seq');
    BEGIN
        UPDATE queueworker.batch
        SET total = (SELECT coalesce(sum(cardinality(parts)), 0) FROM queueworker.member_list WHERE batch_id = v_batch) WHERE id = v_batch;
        PERFORM queueworker.seal_pipeline(v_batch, ARRAY[v_batch], '{}');
        RETURN v_batch;
    END $$;
END IF;
