"""Measurements, run with ``make bench``. Nothing here is asserted in a test."""
