"""Memory: short notes that later sessions are given."""
