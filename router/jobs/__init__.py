"""Work that waits until the budget allows the engine that it deserves."""
