"""One search for several evals that share their roles."""
