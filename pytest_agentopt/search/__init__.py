"""The ask/tell loop, the selectors, and the choice of a winner."""
