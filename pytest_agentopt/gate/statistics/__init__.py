"""How surprising a run would be from an unchanged agent."""
