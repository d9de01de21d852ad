"""Schedules, in code and set at run time: storing them, ticking them and looking at them."""
