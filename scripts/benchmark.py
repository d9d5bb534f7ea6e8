"""Runs stream-bayes and its peers in turn on the same work, and prints a Markdown table."""

import argparse
import compileall
import importlib
import pkgutil
import tempfile
from pathlib import Path

import benchmarks
from benchmarks.harness import Bench

import stream_bayes


def figure(value, unit):
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def main():
    modules = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    known = [name for name in modules if name != "harness" and not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(known)}; default all")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full input sizes")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side; the best counts")
    options = parser.parse_args()

    compileall.compile_dir(Path(stream_bayes.__file__).parent, quiet=1)
    print("| Work | Ours | Peer | Peer's | Ratio | Target |\n|---|---|---|---|---|---|")
    for group in options.groups or known:
        cases = importlib.import_module(f"benchmarks.{group}").cases
        with tempfile.TemporaryDirectory() as folder:
            for result in cases(Bench(Path(folder), options.scale, options.repeats)):
                ours, peer, ratio = figure(result.ours, result.unit), "", ""
                if result.peer is not None:
                    peer, ratio = figure(result.peer, result.unit), f"{result.ratio:.2f}x"
                cells = [result.work, ours, result.peer_name, peer, ratio, result.target]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
