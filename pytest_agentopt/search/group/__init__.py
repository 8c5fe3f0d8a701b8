"""This package runs one search for several evals that share their roles."""
