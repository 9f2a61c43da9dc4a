"""The suite of group means as a command of its own. It takes the runner's options."""

import sys

from experiments import records
from experiments.compare.command import main

if __name__ == "__main__":
    records.run_command(lambda: main(["groups", *sys.argv[1:]]))
