"""What the trials say beyond the winner. Each finding is made only when the data supports it."""
