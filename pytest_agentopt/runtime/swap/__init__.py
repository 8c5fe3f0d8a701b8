"""Changes the model of an agent's calls as they leave, in an eval and in production alike."""
