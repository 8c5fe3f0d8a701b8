"""This package has the ask/tell loop, the selectors, and the choice of a winner."""
