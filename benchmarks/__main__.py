"""Run every benchmark but the soak: `python -m benchmarks [--quick]`.

Each gets a process of its own, as some measure their memory.
"""

import subprocess
import sys

NAMES = "turns scale width saver driver model_call memory knowledge web evaluation server"

failed = []
for name in NAMES.split():
    print(f"\n==== python -m benchmarks.{name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
