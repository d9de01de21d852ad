-- A row now counts several starts, and says when the last of them was. expires_at only says when to prune it.
ALTER TABLE queueworker.limit_start ADD jobs integer NOT NULL DEFAULT 1, ADD started_at timestamptz;
-- A key now says whose limit it is, which may be a group's. In version 1 it began with 8 characters for `limit_by`.
UPDATE queueworker.limit_start s
SET limit_key = concat('job:', name, ':', substr(limit_key, 9)),
    started_at = least(now(), expires_at - (SELECT make_interval(secs => rate_window) FROM queueworker.job_limit WHERE name = s.name));
ALTER TABLE queueworker.limit_start DROP name, ALTER started_at SET NOT NULL;
CREATE INDEX limit_start_key ON queueworker.limit_start (limit_key, expires_at);
