"""What a call costs, from its usage and the prices that apply."""
