-- Where a job stands in its pipeline; see routines/parts.sql. `batch_id` now also serves completion jobs.
ALTER TABLE queueworker.job
    ADD after_id bigint,  -- the part that it waits for, or has waited for
    ADD occasion text COLLATE "C",  -- on_success, on_failure or on_finish, unless it is a member of its batch
    ADD pipeline_id bigint;  -- the first batch of its pipeline; without one, its own batch is

ALTER TABLE queueworker.finished_job
    ADD after_id bigint,
    ADD occasion text COLLATE "C",
    ADD pipeline_id bigint,
    ADD was_dependent boolean NOT NULL DEFAULT false,  -- it was cancelled before its turn
    -- Unless the job itself was cancelled or has expired: 'failed_step' or 'cancelled_step' if it followed what it
    -- waited for, or else the `cancelled_by` of its batch.
    ADD cancelled_by text COLLATE "C";

-- The members of a batch in order, each by its last part. A row for many is far cheaper than an index entry for each.
CREATE TABLE queueworker.member_list (
    batch_id     bigint NOT NULL,
    number       bigint GENERATED ALWAYS AS IDENTITY,
    -- Of members that a running job has added: the job, and a hash of each by which its later runs know them.
    added_by     bigint,
    fingerprints bigint[],
    parts        bigint[] NOT NULL,
    PRIMARY KEY (batch_id, number)
);
ALTER TABLE queueworker.member_list ALTER parts SET STORAGE EXTERNAL, ALTER fingerprints SET STORAGE EXTERNAL;
CREATE INDEX member_list_added ON queueworker.member_list (added_by) WHERE added_by IS NOT NULL;
