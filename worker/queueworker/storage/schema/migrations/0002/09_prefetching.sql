-- The claim took more quick jobs than its worker had free seats for, so some of them wait there.
ALTER TABLE queueworker.claim ADD prefetches boolean NOT NULL DEFAULT false;
