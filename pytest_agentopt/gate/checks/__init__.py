"""These checks find the harm that a test of the whole run against its baseline would miss."""
