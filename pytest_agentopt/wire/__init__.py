"""Catches and reads the HTTP calls that an agent makes to models. It knows nothing of trials."""
