"""Everything that speaks to Redis. Private."""
