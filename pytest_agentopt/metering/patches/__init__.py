"""What follows a trial into threads, child processes, imports and frameworks' caches."""
