"""Ties leases to Django's transactions: connection hooks, the commit guard and the fence."""
