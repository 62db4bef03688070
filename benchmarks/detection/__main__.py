"""How much tokstress catches, how often it cries wolf, and what the general tools make of the same races.

python benchmarks/detection [broken] [sound] [peers] [--journal FILE]

With no part named, all run. It needs the `guided` and `peers` extras, and exits 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

import controls
import peers
from journal import Journal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seeds", type=int, default=20, help="for each broken control")
    parser.add_argument("--sound-seeds", type=int, default=8, help="for each sound twin")
    parser.add_argument("--jobs", type=int, default=2, help="trials at once")
    parser.add_argument("--journal", type=Path, help="keep each result here, and skip those that it has")
    parser.add_argument("--faults", nargs="+", default=["*"], help="only these, such as 'R*' A4")
    options = parser.parse_args()
    controls.keep_only(options.faults)
    journal = Journal(options.journal, options.jobs)
    parts = {
        "broken": lambda: controls.detection(journal, options.seeds),
        "sound": lambda: controls.false_alarms(journal, options.sound_seeds),
        "peers": lambda: peers.run(journal),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(parts)}")
    met = [parts[name]() for name in options.parts or parts]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
