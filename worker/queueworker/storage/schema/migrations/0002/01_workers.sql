-- Workers of version 1 cannot run beside this version, so this step refuses while one is alive and then shuts them out.
DECLARE
    v_locked boolean;
    v_alive text[];
BEGIN
    -- The first look takes no lock, so that a refusal does not disturb the workers.
    FOREACH v_locked IN ARRAY '{false,true}'::boolean[] LOOP
        IF v_locked THEN
            LOCK queueworker.worker;
        END IF;
        v_alive := ARRAY(SELECT DISTINCT coalesce('pool ' || pool, name) FROM queueworker.worker WHERE expires_at > now());
        CONTINUE WHEN cardinality(v_alive) = 0;
        RAISE SQLSTATE 'QW002' USING MESSAGE = format(
            'workers of schema version 1 are alive (%s); stop them all, or pause their pools, and migrate again. '
            'Applications may go on enqueueing. See "Upgrading to schema version 2" in CHANGELOG.md',
            array_to_string(v_alive[:10], ', ')
        );
    END LOOP;
END;

UPDATE queueworker.worker SET renewed_at = expires_at;
ALTER TABLE queueworker.worker
    ADD steady_since timestamptz NOT NULL DEFAULT now(),  -- its renewals have come without a gap since then
    ADD release text,  -- whose routines it calls
    ADD revision text NOT NULL DEFAULT '',  -- of its pool's pods
    ADD stopping boolean NOT NULL DEFAULT false,  -- it takes no more jobs
    ADD shutdown_timeout double precision,  -- the seconds that its running jobs get once it stops or restarts
    ADD clean_claim bigint,  -- of its last isolation run that began with the pod's volumes empty
    -- A worker of version 1 names no release. If one starts now, or was only frozen, it gets no lease.
    ADD CONSTRAINT workers_of_version_1_must_be_upgraded CHECK (release IS NOT NULL OR expires_at <= renewed_at);

-- How the latest runs of each job name ended in each revision of a pool. A row goes with the revision's last worker.
CREATE TABLE queueworker.streak (
    runs     bigint NOT NULL,  -- successes in a row, or if negative, failures
    began_at timestamptz NOT NULL DEFAULT now(),
    ran_at   timestamptz NOT NULL DEFAULT now(),
    burst_at timestamptz,
    job_id   bigint,  -- of the last failure, as is the cause
    halted   boolean NOT NULL DEFAULT false CHECK (runs < 0 OR NOT halted),
    pool     text COLLATE "C" NOT NULL,
    revision text COLLATE "C" NOT NULL,
    name     text COLLATE "C" NOT NULL,
    cause    text,
    PRIMARY KEY (pool, revision, name)
) WITH (fillfactor = 50);

-- The revision of each pool that a new one is compared with. It outlasts its workers, which may only be restarting.
CREATE TABLE queueworker.proven_revision (
    seen_at  timestamptz NOT NULL,  -- when it last had a worker that took jobs, to within some seconds
    pool     text COLLATE "C" PRIMARY KEY,
    revision text COLLATE "C" NOT NULL,
    names    text[] NOT NULL
) WITH (fillfactor = 50);
