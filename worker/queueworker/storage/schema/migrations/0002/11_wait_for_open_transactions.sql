-- A transaction that began before the step `producers` can still see the old insert_jobs, however much later it calls it.
-- pg_locks shows every role's transactions, which pg_stat_activity does only to privileged roles.
DECLARE
    v_open text[] := ARRAY(
        SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'virtualxid' AND granted AND datname = current_database() AND pid <> pg_backend_pid()
          AND usesysid IS NOT NULL  -- not autovacuum
          AND to_regproc('queueworker.insert_jobs') IS NOT NULL
    );
BEGIN
    WHILE EXISTS (SELECT FROM pg_locks WHERE virtualxid = ANY (v_open)) LOOP
        -- Otherwise two migrators would wait for each other.
        COMMIT;
        PERFORM pg_sleep(0.05);
    END LOOP;
END;
