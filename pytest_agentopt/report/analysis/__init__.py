"""Works out what is true of a result, so that every view says the same."""
