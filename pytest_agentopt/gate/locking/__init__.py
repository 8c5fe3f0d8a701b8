"""Changes a lock entry: after a search or a rebase, and to accept a challenger."""
