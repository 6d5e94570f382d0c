#!/bin/sh
# Run a command, and show what it printed only if it fails.
# Usage: quietly.sh COMMAND [ARGUMENT...]

output=$("$@" 2>&1) && exit 0
status=$?
printf '%s\n' "$output" >&2
exit $status
