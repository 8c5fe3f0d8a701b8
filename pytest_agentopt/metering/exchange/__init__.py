"""This package follows one metered call, from the request to its entry in a ledger."""
