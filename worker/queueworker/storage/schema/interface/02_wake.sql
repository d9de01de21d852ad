-- Send idle workers the hint that a queue has a job. connections/notifications.py reads the payload.
--
-- A notifying transaction holds a server-wide lock through its commit, so if all producers notified, they would commit
-- one by one. Instead only the producer that gets the queue's gate (lock 7177) notifies, and workers ask again soon for
-- the jobs of the others. Those others share lock 7180 until they commit, which keeps workers from giving the all-clear.
CREATE OR REPLACE FUNCTION queueworker.wake(p_queue text) RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_xact_lock(hashtextextended(p_queue, 7177))
                THEN pg_notify('queueworker', p_queue || chr(10) || pg_current_xact_id()::text)::text = ''
                ELSE pg_try_advisory_xact_lock_shared(hashtextextended(p_queue, 7180)) IS NULL END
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
