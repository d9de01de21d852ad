-- Save a checkpoint that a job staged in its own transaction, if the run still has its claim. The check is at the
-- commit, because a rescue can take the job away after the save.
CREATE OR REPLACE FUNCTION queueworker.apply_checkpoint_at_commit() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM FROM queueworker.job WHERE id = NEW.job_id AND claim_id = NEW.claim_id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM routine.refuse_checkpoint(NEW.job_id);
    END IF;
    PERFORM routine.keep_checkpoint(NEW.job_id, NEW.claim_id, NEW.number, NEW.name, NEW.value);
    DELETE FROM queueworker.pending_checkpoint WHERE job_id = NEW.job_id AND claim_id = NEW.claim_id AND number = NEW.number;
    RETURN NULL;
END $$;

IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'queueworker.pending_checkpoint'::regclass AND tgname = 'checkpoint_applies') THEN
    CREATE CONSTRAINT TRIGGER checkpoint_applies AFTER INSERT ON queueworker.pending_checkpoint DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION queueworker.apply_checkpoint_at_commit();
    -- Imports like to switch triggers off with session_replication_role.
    ALTER TABLE queueworker.pending_checkpoint ENABLE ALWAYS TRIGGER checkpoint_applies;
END IF;
