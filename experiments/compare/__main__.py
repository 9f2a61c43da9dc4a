from experiments import records
from experiments.compare.command import main

records.run_command(main)
