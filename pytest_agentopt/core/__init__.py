"""The words that every part shares: combo, datapoint, trial, trial table, and their statistics."""
