#!/bin/sh
# Fetches the libraries of the report and the dashboard again, unmodified, with their licences.
# To upgrade one, change its version here, run this, and run the tests in tests/views.
set -eu
vendor=$(cd "$(dirname "$0")/.." && pwd)/stream_bayes/views/web/vendor
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Usage: fetch FOLDER PACKAGE@VERSION FILE...
fetch() {
    folder=$vendor/$1
    archive=$(cd "$scratch" && npm pack --silent "$2")
    shift 2
    rm -rf "$folder" "$scratch/package"
    mkdir -p "$folder"
    tar -xzf "$scratch/$archive" -C "$scratch"
    for file in "$@"; do cp "$scratch/package/$file" "$folder"; done
}

fetch echarts echarts@6.1.0 dist/echarts.common.min.js LICENSE NOTICE licenses/LICENSE-d3
fetch htm htm@3.1.1 dist/htm.mjs LICENSE
fetch preact preact@11.3.0 dist/preact.mjs hooks/dist/hooks.mjs LICENSE
# The last version that is published as one file.
fetch table-core @tanstack/table-core@8.21.3 build/umd/index.production.js LICENSE
