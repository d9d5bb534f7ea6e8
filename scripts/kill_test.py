"""Kill live runs at random, amid rotations and broker restarts, and check that no row is lost or
doubled. It needs redis-server, mosquitto and the three broker extras."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.live.kills import FEEDS, Trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="shared among the feeds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--feeds", nargs="+", choices=FEEDS, default=FEEDS)
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="kill-test-"))
    print(f"Working in {folder}, which is kept if a check fails.", flush=True)
    for place, feed in enumerate(options.feeds):
        kills = len(range(place, options.kills, len(options.feeds)))
        trial = Trial(feed, folder / feed, options.seed)
        rows = trial.run(kills)
        print(
            f"{feed}: {kills} kills, {trial.disruptions} rotations or restarts, {rows:,} rows. "
            "The outputs equal an unbroken run's.",
            flush=True,
        )
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
