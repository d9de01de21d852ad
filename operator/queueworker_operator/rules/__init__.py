"""Decisions and manifests, as pure functions. Nothing here reads a clock or makes a request."""
