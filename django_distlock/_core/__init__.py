"""What ``distlock(...)`` is made of: names, options, blocks and leases."""
