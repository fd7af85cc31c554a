"""The gateway: the one client that faces a network. It says who is calling, and the host decides what they may do."""
