-- A notifying transaction holds a server-wide lock through its commit, so producers that all notify commit one
-- by one. Whoever holds the gate notifies for everyone; a woken worker polls again soon for the late ones.
CREATE OR REPLACE FUNCTION queueworker.wake(p_queue text) RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_xact_lock(hashtextextended(p_queue, 7177))
                THEN pg_notify('queueworker', p_queue)::text = '' ELSE false END
$$;

CREATE OR REPLACE FUNCTION queueworker.wake_at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    v_notified boolean := queueworker.wake(NEW.queue);  -- an assignment is inlined, where PERFORM would run a query
BEGIN
    RETURN NULL;
END $$;

-- Deferred, or one open transaction would hold the gate and silence every other producer.
IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'queueworker.job'::regclass AND tgname = 'job_wakes') THEN
    CREATE CONSTRAINT TRIGGER job_wakes AFTER INSERT ON queueworker.job DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.wakes) EXECUTE FUNCTION queueworker.wake_at_commit();
END IF;
