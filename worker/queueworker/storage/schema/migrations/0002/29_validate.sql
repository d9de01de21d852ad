-- This reads the whole table, under a lock that lets everyone else go on.
ALTER TABLE queueworker.job
    VALIDATE CONSTRAINT successor_waits, VALIDATE CONSTRAINT only_an_unclaimed_job_waits, VALIDATE CONSTRAINT parked_job_has_key;
