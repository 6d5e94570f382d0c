"""Small tools that know nothing of locks."""
