"""What is true of a result, whichever view shows it."""
