#!/bin/sh
# Make a virtual environment with the given Python, or with the first that is new enough.
# Usage: make-venv.sh FOLDER [PYTHON]

folder=$1
shift
[ $# -gt 0 ] || set -- python3 python3.14 python3.13 python3.12 python3.11 python

for python; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        echo "Making $folder with $("$python" --version)."
        exec "$python" -m venv "$folder"
    fi
done
echo "Python 3.11 or newer is needed, and is not among: $*. Name it with PYTHON=." >&2
exit 1
