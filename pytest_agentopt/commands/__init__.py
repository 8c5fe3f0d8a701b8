"""Search, estimate, gate and rebase: from an eval's spec and an executor to its report."""
