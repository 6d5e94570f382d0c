"""What `manage.py demo` starts and stops."""
