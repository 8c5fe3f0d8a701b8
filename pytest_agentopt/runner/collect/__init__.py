"""From a marked function to an eval's datapoints and pytest items."""
