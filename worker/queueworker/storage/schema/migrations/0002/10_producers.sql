-- Applications keep enqueueing during this upgrade, and call insert_jobs of version 1 until they are deployed. This
-- replaces that function with one that works both before and after the columns change. The next step waits until no
-- transaction can still call the old one. A new database needs none of this.
IF to_regproc('queueworker.insert_jobs') IS NOT NULL THEN
    ALTER FUNCTION queueworker.insert_jobs RENAME TO insert_jobs_until_migrated;

    CREATE FUNCTION queueworker.insert_jobs(
        p_name text, p_queue text, p_priority integer, p_run_at timestamptz, p_unique_key text, p_args text,
        p_meta text DEFAULT NULL, p_role text DEFAULT NULL, p_lock_timeout text DEFAULT NULL,
        OUT ids bigint[], OUT duplicate boolean
    ) LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
    DECLARE
        v_batch bigint := CASE WHEN p_role <> 'step' THEN currval('queueworker.batch_id_seq') END;
        v_occasion text := nullif(nullif(p_role, 'step'), 'member');
        v_after bigint := CASE WHEN p_role = 'step' THEN currval('queueworker.job_id_seq') WHEN p_role <> 'member' THEN -v_batch END;
        v_added json;
    BEGIN
        LOCK queueworker.job IN ROW EXCLUSIVE MODE;  -- waits for the last step, if that is under way
        IF to_regproc('queueworker.insert_jobs_until_migrated') IS NOT NULL THEN
            SELECT * INTO ids, duplicate FROM queueworker.insert_jobs_until_migrated(
                p_name, p_queue, p_priority, p_run_at, p_unique_key, p_args, p_meta, p_role, p_lock_timeout
            );
            IF v_after IS NOT NULL THEN  -- a completion job gets its batch_id in the last step, since version 1 would count it
                UPDATE queueworker.job SET after_id = v_after, occasion = v_occasion WHERE id = ids[1];
            END IF;
        ELSIF v_after IS NULL THEN
            IF p_unique_key IS NOT NULL AND p_lock_timeout IS NOT NULL THEN  -- for the wait for an uncommitted twin
                PERFORM set_config('lock_timeout', p_lock_timeout, true);
            END IF;
            v_added := CASE WHEN p_unique_key IS NULL
                THEN queueworker.add_jobs(p_name, p_queue, p_priority, p_run_at, replace(p_args, chr(10), chr(30)), p_meta, v_batch)
                ELSE queueworker.add_unique_job(p_name, p_queue, p_priority, p_run_at, p_args, p_unique_key, p_meta, v_batch)
            END;
            ids := ARRAY(SELECT json_array_elements_text(v_added -> 'ids')::bigint);
            duplicate := v_added -> 'duplicate' IS NOT NULL;
        ELSE
            ids := ARRAY[nextval('queueworker.job_id_seq')];
            duplicate := false;
            PERFORM queueworker.add_linked_jobs(json_build_array(json_build_object(
                'id', ids[1], 'name', p_name, 'queue', p_queue, 'priority', p_priority, 'args', p_args, 'meta', p_meta,
                'delay', date_part('epoch', p_run_at - statement_timestamp()),
                'batch_id', v_batch, 'occasion', v_occasion, 'after_id', v_after
            )));
            IF v_occasion IS NULL THEN
                UPDATE queueworker.job SET next_id = ids[1] WHERE id = v_after;
            ELSE
                UPDATE queueworker.batch SET completions = completions || jsonb_build_object(v_occasion, ids[1]) WHERE id = v_batch;
            END IF;
        END IF;
        IF p_role = 'member' AND NOT duplicate THEN
            INSERT INTO queueworker.member_list (batch_id, parts) VALUES (v_batch, ids);
        END IF;
    END $$;
END IF;
