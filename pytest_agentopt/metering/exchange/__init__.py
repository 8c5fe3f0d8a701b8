"""One metered call, from the request to its entry in a ledger."""
