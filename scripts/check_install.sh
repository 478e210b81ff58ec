#!/usr/bin/env bash
# Builds the wheel and runs each command from it, in clean environments outside the checkout.
# Usage: scripts/check_install.sh [highest] [lowest-direct]    The default is both. It needs uv.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
torch=$(grep '^torch==' "$checkout/constraints.txt")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
[ $# -gt 0 ] || set -- highest lowest-direct

python=$(python3 -c 'import sys; print(sys.executable)')
uv build -q --wheel --python "$python" --out-dir dist "$checkout"
wheel=$(echo dist/*.whl)

for resolution in "$@"; do
    echo "== The $resolution releases"
    "$python" -m venv --without-pip "$resolution"
    bin=$work/$resolution/bin
    # pip takes the same build of torch as for `make test`, by its own settings, which uv does not read.
    "$python" -m pip --python "$bin/python" install -q --no-deps --no-compile "$torch"
    # Only uv can choose the lowest releases, of the requirements that it is given directly.
    uv pip install -q --python "$bin/python" --resolution "$resolution" \
        --requirements "$checkout/pyproject.toml" --extra all "$torch" "${wheel}[all]"
    uv pip freeze -q --python "$bin/python" | paste -s -d ' '
    mkdir "$resolution-files"
    (cd "$resolution-files" && "$bin/python" "$checkout/scripts/run_each_command.py")
done
