#!/bin/sh
# Sets up .venv with the pinned development versions, and runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || python3 -m venv .venv
.venv/bin/python -m pip install --quiet --requirement requirements-dev.txt --editable .
# Many tests start the command line, which is slow without bytecode.
.venv/bin/python -m compileall -q stream_bayes
# A third worker keeps two cores busy while a test waits for a server, and idle BLAS threads spin.
export OPENBLAS_NUM_THREADS=1
.venv/bin/python -m pytest --quiet --numprocesses 3 --dist loadgroup --no-loadscope-reorder "$@"
