-- The parts of a new pipeline, as producers send them in JSON.

-- `delay` is in seconds. For a job that waits for another part, it counts from the end of that part.
CREATE TYPE routine.linked_job AS (
    id bigint, name text, queue text, priority integer, run_at timestamptz, delay double precision, meta text, args text,
    rule text, pipeline_id bigint, batch_id bigint, occasion text, after_id bigint, next_id bigint
);

-- `completions` has the first part for each occasion. `total` leaves out duplicates.
CREATE TYPE routine.new_batch AS (
    id bigint, name text, allowed_failures bigint, total bigint, completions jsonb,
    pipeline_id bigint, parent_id bigint, occasion text, after_id bigint, next_id bigint
);

CREATE TYPE routine.member_list AS (batch_id bigint, parts bigint[], added_by bigint, fingerprints bigint[]);
