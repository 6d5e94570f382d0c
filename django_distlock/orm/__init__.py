"""The database side of a lock: transaction hooks and fencing. Private."""
