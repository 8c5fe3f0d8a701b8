"""The lockfile's choice, in the files that other tools read."""
