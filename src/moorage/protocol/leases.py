"""The operations on leases."""
