"""The tenants' databases, which may hang, hold anything or lead anywhere. All SQL is in `queueworker.storage`."""
