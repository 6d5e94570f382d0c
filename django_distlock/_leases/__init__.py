"""Getting, renewing and ending leases, and waiting for them, the same on every store."""
