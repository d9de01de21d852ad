-- A key now says whose limit it is, which may be a group's. In version 1 it began with 8 characters for `limit_by`.
UPDATE queueworker.limit_start SET limit_key = concat('job:', name, ':', substr(limit_key, 9));
ALTER TABLE queueworker.limit_start
    DROP name,
    ADD jobs integer NOT NULL DEFAULT 1,
    ADD spread interval NOT NULL DEFAULT '0';  -- how much later the last of them expires than the first
CREATE INDEX limit_start_key ON queueworker.limit_start (limit_key, expires_at);
