"""What the frontends, and the commands of features, share. No frontend imports another."""
