"""Requests to the API server. Watches are kopf's, in `loop.handlers`."""
