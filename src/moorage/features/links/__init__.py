"""Links to other machines, and the work that is handed over them in both directions."""
