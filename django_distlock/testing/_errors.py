class RaceError(Exception):
    """``race`` has no verdict: there are too many orders, or it cannot schedule the code."""
