"""Holds only a name that is part of the stored formats."""
