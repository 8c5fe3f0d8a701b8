"""The meter sees the HTTP calls of an agent, and gives each an owner, a price and a latency."""
