"""Run the benchmarks, each in a process of its own.

python -m benchmarks [NAME ...] [--orders CSV] [--chart SVG]
"""

import argparse
import subprocess
import sys

BENCHMARKS = {
    "locks": "chart",
    "scale": None,
    "features": None,
    "stores": None,
    "tasks": None,
    "pacing": None,
    "orm": None,
    "race": None,
    "hot_row": None,
    "inventory": "orders",
    "refusals": None,
    "sheets": None,
    "admin": None,
    "replay": "orders",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--orders", metavar="CSV", help="a day of orders (default: generated)")
    parser.add_argument("--chart", metavar="SVG", help="draw the locks' figures to this file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {', '.join(sorted(unknown))}")
    failed = []
    for name in options.names or BENCHMARKS:
        print(f"\n=== {name} ===", flush=True)
        option = BENCHMARKS[name]
        value = option and getattr(options, option)
        arguments = [f"--{option}={value}"] if value else []
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
