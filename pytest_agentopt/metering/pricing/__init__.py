"""This package works out what a call costs, from its usage and the prices that apply."""
