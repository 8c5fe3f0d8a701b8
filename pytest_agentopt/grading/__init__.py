"""Grades an agent's outputs with functions or a judge, and keeps people's labels for them."""
