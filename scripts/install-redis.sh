#!/bin/sh
# Install redis-server unless it or valkey-server is on PATH. Failing to is not an error.

has() { command -v "$1" >/dev/null; }
quietly() { /bin/sh "${0%/*}/quietly.sh" "$@"; }
has_server() { has redis-server || has valkey-server; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        quietly "$@"
    elif [ -t 0 ]; then
        quietly sudo "$@" # It asks for the password on the terminal itself.
    else
        quietly sudo -n "$@" # Nobody is there to type a password.
    fi
}

has_server && exit 0

if has apt-get; then
    echo "Redis is not on PATH. Installing redis-server with apt-get."
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y redis-server
elif has brew; then
    echo "Redis is not on PATH. Installing it with Homebrew."
    quietly brew install redis
fi

has_server || echo "Could not install Redis. The demo can do without; most tests cannot." >&2
