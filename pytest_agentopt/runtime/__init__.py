"""All that production imports: the lockfile, policies and failover. Needs PyYAML alone."""
