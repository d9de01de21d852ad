-- Where a job stands in its pipeline; see routines/02_parts.sql. A completion job has the `batch_id` of its batch too.
ALTER TABLE queueworker.job
    ADD after_id bigint,  -- the part that it waits for, or has waited for
    ADD occasion text COLLATE "C",  -- on_success, on_failure or on_finish, unless it is a member of its batch
    ADD pipeline_id bigint;  -- the first batch of its pipeline; without one, its own batch is

ALTER TABLE queueworker.finished_job
    ADD after_id bigint,
    ADD occasion text COLLATE "C",
    ADD pipeline_id bigint,
    ADD was_dependent boolean NOT NULL DEFAULT false,  -- it was cancelled before its turn
    -- Why the system cancelled it: 'failed_step' or 'cancelled_step' if the part before it did not succeed, or else the
    -- `cancelled_by` of its batch. Null if it expired, or a person cancelled the job itself.
    ADD cancelled_by text COLLATE "C";

-- The members of a batch in order. A chain is listed by its last step. One row for up to 2,000 members is far cheaper
-- than an index entry for each.
CREATE TABLE queueworker.member_list (
    batch_id     bigint NOT NULL,
    number       bigint GENERATED ALWAYS AS IDENTITY,
    -- For members that a running job has added: that job, and a hash of each member, so that a later run does not add
    -- it again.
    added_by     bigint,
    fingerprints bigint[],
    parts        bigint[] NOT NULL,
    PRIMARY KEY (batch_id, number)
);
ALTER TABLE queueworker.member_list ALTER parts SET STORAGE EXTERNAL, ALTER fingerprints SET STORAGE EXTERNAL;
CREATE INDEX member_list_added ON queueworker.member_list (added_by) WHERE added_by IS NOT NULL;
