-- The trigger fires for each duplicate of a transaction. The first firing applies them all, and the rest find their
-- rows gone.
CREATE OR REPLACE FUNCTION queueworker.apply_duplicates_at_commit() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM queueworker.duplicate WHERE transaction = NEW.transaction AND number = NEW.number) THEN
        RETURN NULL;
    END IF;
    FOR attempt IN 1..20 LOOP
        IF routine.try_to_apply_duplicates(p_spare => attempt > 3) THEN
            RETURN NULL;
        END IF;
    END LOOP;
    PERFORM routine.apply_duplicates(p_spare => true);  -- for as long as the caller's lock_timeout allows
    RETURN NULL;
END $$;

IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'queueworker.duplicate'::regclass AND tgname = 'duplicate_applies') THEN
    CREATE CONSTRAINT TRIGGER duplicate_applies AFTER INSERT ON queueworker.duplicate DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION queueworker.apply_duplicates_at_commit();
END IF;
