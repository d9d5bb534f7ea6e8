#!/bin/sh
# Lints the pages' scripts and styles, and checks the scripts' format. `--write` mends what it can.
set -eu
cd "$(dirname "$0")/.."
npx --yes @biomejs/biome@2.6.12 check --error-on-warnings "$@"
