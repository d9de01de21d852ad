-- What the replicas of a dashboard have to agree on. The statement that adds a row also removes outdated ones.

-- A form that has been sent, and must not act again.
CREATE TABLE queueworker.sent_form (
    sent_at  timestamptz NOT NULL DEFAULT now(),
    ended_at timestamptz,
    token    text COLLATE "C" PRIMARY KEY,
    answer   text  -- null while it is at work
);
CREATE INDEX sent_form_age ON queueworker.sent_form (sent_at);

-- A session whose visitor has signed out, until its cookie would have expired.
CREATE TABLE queueworker.ended_session (
    expires_at timestamptz NOT NULL,
    id         text COLLATE "C" PRIMARY KEY
);
