-- What a dependent job waits for, as people.waits.Awaited. "It waits for its batch" would not help a reader, so for a
-- member this gives what the batch itself waits for.
CREATE FUNCTION routine.describe_awaited(p_after bigint, p_batch bigint, p_occasion text) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    b queueworker.batch;
BEGIN
    WHILE p_after = -p_batch AND p_occasion IS NULL LOOP
        SELECT * INTO b FROM queueworker.batch WHERE id = p_batch;
        EXIT WHEN b.after_id IS NULL;
        p_after := b.after_id;
        p_batch := b.parent_id;
        p_occasion := b.occasion;
    END LOOP;
    IF p_after > 0 THEN
        RETURN coalesce(
            (SELECT json_build_object('job_id', id, 'name', name, 'state', state) FROM queueworker.any_job WHERE id = p_after),
            json_build_object('job_id', p_after)
        );
    END IF;
    SELECT * INTO b FROM queueworker.batch WHERE id = -p_after;
    RETURN json_build_object(
        'batch_id', -p_after, 'name', b.name, 'state', nullif(b.outcome, 'pending'), 'members', coalesce(b.total, 0),
        'ended', coalesce(b.succeeded + b.failed + b.cancelled, 0), 'occasion', CASE WHEN p_after = -p_batch THEN p_occasion END
    );
END $$;
