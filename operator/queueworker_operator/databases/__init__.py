"""Reads the pools' databases. A tenant controls each one, so it may hang, answer nonsense or have any address."""
