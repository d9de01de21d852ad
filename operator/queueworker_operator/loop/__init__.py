"""What keeps running: a controller for each pool, what wakes it, and what watches over it."""
