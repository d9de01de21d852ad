-- The results of what a job has waited for.

-- The result of a part as JSON, or null if it has not succeeded. A batch's result is the list of its members' results.
-- A missing result raises an error, so that a job never takes it for None, or gets a list that is too short.
CREATE FUNCTION routine.result_of(p_part bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    v record;
BEGIN
    IF p_part > 0 THEN
        SELECT result, error INTO v FROM queueworker.finished_job WHERE id = p_part AND state = 'succeeded';
        IF v.error IS NOT NULL THEN
            RAISE SQLSTATE 'QW020' USING MESSAGE = format(
                'job %1$s succeeded, but has no result. %2$s. Fix what it returns, run it again with '
                '`queueworker jobs retry %1$s --state succeeded`, and retry this job when it has ended.', p_part, rtrim(v.error, '.')
            );
        END IF;
        RETURN CASE WHEN FOUND THEN coalesce(v.result, 'null') END;
    END IF;
    SELECT succeeded, results.* INTO v FROM queueworker.batch, LATERAL (
        SELECT count(result) AS found, concat('[', string_agg(result, ',' ORDER BY number, n), ']') AS list
        FROM queueworker.member_list, unnest(parts) WITH ORDINALITY AS member (part, n), routine.result_of(part) AS result
        WHERE batch_id = id
    ) AS results WHERE id = -p_part AND outcome = 'succeeded';
    IF v.found < v.succeeded THEN
        RAISE SQLSTATE 'QW020' USING MESSAGE = format('a member of batch %s has been deleted, and its result with it', -p_part);
    END IF;
    RETURN v.list;
END $$;

-- The part whose result is a job's input. A member gets the input of its batch.
CREATE FUNCTION routine.source_of(p_job bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    v record;
BEGIN
    SELECT after_id, batch_id, occasion INTO v FROM queueworker.job WHERE id = p_job;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'QW020' USING MESSAGE = format('job %s has ended', p_job);
    END IF;
    WHILE v.after_id = -v.batch_id AND v.occasion IS NULL LOOP
        SELECT after_id, parent_id AS batch_id, occasion INTO v FROM queueworker.batch WHERE id = v.batch_id;
    END LOOP;
    RETURN v.after_id;
END $$;

-- One page of a job's inputs: up to p_limit members and about p_bytes, from position p_place of the member list p_list.
-- Positions count from 1.
-- `head` is [the number of all inputs, the parts on this page, [list, position] of the next page or null].
-- `results` has chr(30) between the results, which JSON cannot contain.
CREATE FUNCTION routine.inputs(
    p_job bigint, p_list bigint, p_place integer, p_limit integer, p_bytes integer, OUT head json, OUT results text
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    v_source bigint := routine.source_of(p_job);
    v_total bigint;
    v_awaited text;
    v_parts bigint[] := '{}';
    v_results text[] := '{}';
    v_next json;
    v record;
BEGIN
    IF v_source > 0 THEN
        results := routine.result_of(v_source);
        IF results IS NULL THEN
            RAISE SQLSTATE 'QW020' USING MESSAGE = format(CASE
                WHEN routine.may_run(v_source) THEN 'job %s has not succeeded, so it has no result'
                ELSE 'job %s has been deleted, and its result with it'
            END, v_source);
        END IF;
        head := json_build_array(1, ARRAY[v_source], NULL);
        RETURN;
    END IF;

    SELECT succeeded, awaited INTO v_total, v_awaited FROM queueworker.batch WHERE id = -v_source;
    IF v_source < 0 AND v_awaited IS NULL THEN
        RAISE SQLSTATE 'QW020' USING MESSAGE = format('batch %s has been pruned, and its results with it', -v_source);
    ELSIF v_awaited <> 'succeeded' AND v_total = 0 THEN
        RAISE SQLSTATE 'QW020' USING MESSAGE = format('batch %s has not had its turn, so it has no results', -v_source);
    END IF;
    FOR v IN
        -- The subquery is the usual case of result_of, at a tenth of the cost.
        SELECT number, n, part, coalesce(
            (SELECT coalesce(result, 'null') FROM queueworker.finished_job WHERE id = part AND state = 'succeeded' AND error IS NULL),
            routine.result_of(part)
        ) AS result
        FROM (
            SELECT number, parts FROM queueworker.member_list WHERE batch_id = -v_source AND number >= p_list ORDER BY number OFFSET 0
        ) AS list, unnest(parts) WITH ORDINALITY AS member (part, n)
        WHERE (number, n) >= (p_list, p_place)
    LOOP
        IF p_limit <= 0 OR p_bytes <= 0 THEN
            v_next := json_build_array(v.number, v.n);
            EXIT;
        END IF;
        p_limit := p_limit - 1;
        CONTINUE WHEN v.result IS NULL;
        v_parts := v_parts || v.part;
        v_results := v_results || v.result;
        p_bytes := p_bytes - octet_length(v.result);
    END LOOP;
    head := json_build_array(coalesce(v_total, 0), v_parts, v_next);
    results := array_to_string(v_results, chr(30));
END $$;
