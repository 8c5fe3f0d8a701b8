"""These patches follow a trial into threads, child processes, imports and frameworks' caches."""
