-- For counting them. The condition has a form that no other statement uses, so that none picks this index by mistake.
CREATE INDEX CONCURRENTLY job_dependent ON queueworker.job (queue) WHERE nullif(waits_for, 'time') <> 'limit';
