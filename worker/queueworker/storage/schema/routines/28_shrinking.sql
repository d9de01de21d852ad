-- Giving back the disk space that a backlog or an old snapshot has made the queue take. Vacuum only frees it for reuse,
-- and goes on reading the whole of each index.

-- Whether the table of jobs has room for over p_rows jobs, and for three times what it needs. It needs room for its live
-- and dead rows, and for those that pile up until autovacuum comes again. An entry of its primary key takes about 24 bytes.
CREATE FUNCTION routine.is_overgrown(p_rows bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_relation_size('queueworker.job_pkey') / 24 > greatest(p_rows, 3 * (
        pg_stat_get_live_tuples('queueworker.job'::regclass) + pg_stat_get_dead_tuples('queueworker.job'::regclass)
        + (SELECT coalesce(sum(succeeded + unsuccessful), 0) FROM queueworker.activity WHERE period > now() - interval '2 min')
    ))
$$;

-- Whether this worker should rewrite the tables now: they are overgrown, and at most p_jobs jobs would have to be copied.
-- Counting the jobs also marks the dead index entries, so that the rewrite skips them while it holds its lock.
CREATE FUNCTION routine.should_shrink(p_worker text, p_rows bigint, p_jobs integer) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    IF NOT routine.is_oldest_worker(p_worker) OR NOT routine.is_overgrown(p_rows)
       OR NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'queueworker.job'::regclass), 'USAGE') THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM queueworker.job ORDER BY id OFFSET p_jobs);
END $$;

-- Write a table and its indexes anew. CLUSTER finds the live rows by the key, where VACUUM FULL would read every page.
-- Producers wait behind its lock, so it soon gives up if it cannot have that.
CREATE FUNCTION routine.rewrite(p_table text) RETURNS void LANGUAGE plpgsql
SET enable_sort = off SET lock_timeout = '50ms' AS $$
BEGIN
    EXECUTE format('CLUSTER queueworker.%I USING %I', p_table, p_table || '_pkey');
    EXECUTE format('ALTER TABLE queueworker.%I SET WITHOUT CLUSTER', p_table);
END $$;
