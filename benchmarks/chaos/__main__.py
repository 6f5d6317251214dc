"""Soak turnkeep and the stock stack. Fails if ours breaks a promise, or the checker is blind."""

import argparse
import asyncio
import sys

from benchmarks.chaos.soak import soak

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--turns", type=int, default=10_000)
parser.add_argument("--turns-per-fault", type=int, default=100)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--quick", action="store_true", help="400 turns, and a fault every 50")
parser.add_argument("--stack", choices=["turnkeep", "stock"], action="append")
options = parser.parse_args()
size = (400, 50) if options.quick else (options.turns, options.turns_per_fault)

is_sound = True
for stack in options.stack or ["turnkeep", "stock"]:
    result = asyncio.run(soak(stack, *size, options.seed))
    print(f"{stack}: {result.acknowledged} of {size[0]} turns answered, under {result.faults}")
    for name, count in result.violations.items():
        print(f"  {name}: {count}", flush=True)
    is_clean = not any(result.violations.values())
    is_sound &= (
        (is_clean and result.acknowledged > size[0] * 0.9) if stack == "turnkeep" else not is_clean
    )
sys.exit(not is_sound)
