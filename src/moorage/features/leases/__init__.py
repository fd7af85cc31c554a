"""Leases: a client lets a session work until a set time, and the host stops that work when the lease expires."""
