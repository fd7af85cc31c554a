"""Secret requests: the user types a value, and the agent gets only the name of a variable that holds it."""
