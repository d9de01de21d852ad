-- An edition is what one release of an app declares: its job names, their options and its schedules. Where two editions
-- disagree, the one that was first seen later holds. The row outlasts its workers, so that an old worker which restarts
-- does not count as new.
CREATE TABLE queueworker.edition (
    first_seen_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    seen_at       timestamptz NOT NULL DEFAULT now(),  -- to within a day
    id            text COLLATE "C" PRIMARY KEY  -- a hash of the declarations
);
ALTER TABLE queueworker.worker ADD edition text COLLATE "C";

-- A schedule in code is named after its job. Those that are set at run time have names of their own.
ALTER TABLE queueworker.schedule
    ADD at_run_time boolean NOT NULL DEFAULT false,
    ALTER cron DROP NOT NULL,
    ADD every interval,  -- in seconds, without days, whose length would depend on the time zone
    ADD last_job_id bigint,
    ADD earlier_job_id bigint,  -- one that had started by a later tick, so that its failure shows while the last job waits
    -- The job. All three are null in a schedule of version 1, until a worker has declared it again.
    ADD job_name text COLLATE "C",
    ADD placement text COLLATE "C",  -- the rest of a rules.new_job.Placement as JSON, without its defaults
    ADD args text,
    -- With `app`, who has declared a schedule in code.
    ADD pool text,
    ADD edition text COLLATE "C",
    ADD CONSTRAINT schedule_has_one_timing CHECK ((cron IS NULL) <> (every IS NULL)),
    DROP CONSTRAINT schedule_pkey,
    ADD PRIMARY KEY (at_run_time, name),
    SET (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

CREATE INDEX schedule_due ON queueworker.schedule (queue, next_run_at);
