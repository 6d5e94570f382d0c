"""The ACL rules exactly as docs/redis.md prints them."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "redis.md"
CREDENTIALS = {"USERNAME": "distlock", "PASSWORD": "secret"}


def documented_rules():
    """The words after the user's name: for every server, and the addition for Cluster."""
    base, cluster = re.findall(r"^ACL SETUSER distlock ([^`]+)", PAGE.read_text(), re.MULTILINE)
    return base.split(), cluster.split()


def add_user(server, *changes, cluster=False):
    """Returns the cache options that log in as that user."""
    base, addition = documented_rules()
    rules = [*base, *(addition if cluster else []), *changes]
    server.client.execute_command("ACL", "SETUSER", "distlock", *rules)
    server.client.acl_log_reset()
    return CREDENTIALS


def refusals(server):
    """What was denied, apart from the CLIENT calls by which redis-py introduces itself."""
    denied = {entry["object"] for entry in server.client.acl_log()}
    return {name for name in denied if not name.startswith("client")}
