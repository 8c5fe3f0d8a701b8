"""Search, estimate, gate, rebase and discover: from an eval's spec and an executor to a report."""
