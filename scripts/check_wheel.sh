#!/bin/sh
# Builds the wheel and uses it as a newcomer would: in a new environment, outside the checkout.
# Usage: check_wheel.sh [PYTHON] [WHAT_TO_INSTALL], such as python3.13 and a git URL.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${1:-python3}" -m venv env
if [ $# -lt 2 ]; then
    env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
fi
env/bin/pip install --quiet --constraint "$checkout/requirements-dev.txt" "${2:-$(ls dist/*.whl)}"

env/bin/stream-bayes init
env/bin/stream-bayes run daily_scores.yaml | grep 0.8462
test -s out/daily_scores.png
package=$(env/bin/python -c 'import stream_bayes; print(stream_bayes.__path__[0])')
test -f "$package/py.typed"

# The wheel holds what `init` serves for each example, and nothing that running one left behind.
mkdir served
for example in "$checkout"/configs/*.yaml; do
    (cd served && ../env/bin/stream-bayes init "$(basename "$example")")
done
diff -r served "$package/examples"

# The report's assets are in the wheel, and no reader or writer leans on a development package.
env/bin/stream-bayes fit daily_scores.csv --model beta_binomial --value correct --trials total \
    --output report.html --output rows.parquet >/dev/null
env/bin/stream-bayes plot rows.parquet --output rows.svg
env/bin/python -c 'import stream_bayes as s; [getattr(s, name) for name in s.__all__]'

printf 'sources: {s: {type: redis, url: "redis://127.0.0.1:1", stream: s}}\n' >extra.yaml
printf 'model: {type: normal_gamma, value: x}\n' >>extra.yaml
env/bin/stream-bayes run extra.yaml 2>&1 | grep -F 'pip install ".[redis]"'
echo "The wheel works."
