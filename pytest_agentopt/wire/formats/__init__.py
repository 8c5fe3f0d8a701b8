"""How each provider words its requests, replies and errors."""
