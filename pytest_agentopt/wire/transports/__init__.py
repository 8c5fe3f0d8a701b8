"""One adapter for each HTTP stack. None imports its stack: it is handed the loaded module."""
