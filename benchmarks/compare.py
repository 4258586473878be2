"""Environment steps a second, beside the peer's. Fails if a workload is short of its goal.

python benchmarks/compare.py OUR_PYTHON PEER_PYTHON [WORKLOAD...]
"""

import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from workloads import THROUGHPUT, WORKLOADS

SCRIPT = str(Path(__file__).with_name("workloads.py"))


def compare(our_python: str, peer_python: str, *names: str) -> int:
    if unknown := [name for name in names if name not in WORKLOADS]:
        sys.exit(f"There is no workload {unknown[0]}. They are: {', '.join(WORKLOADS)}.")
    ratios, short = {}, []
    print("| Workload | Steps/s | Peer | Ratio | Goal | First call, s | Peer | Over the floor |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    for name in names or WORKLOADS:
        ours, theirs = (
            json.loads(subprocess.check_output([python, "-W", "ignore", SCRIPT, name]))
            for python in (our_python, peer_python)
        )
        ratios[name], goal = ours["rate"] / theirs["rate"], WORKLOADS[name].goal
        if not math.isclose(ours["return"], theirs["return"], rel_tol=1e-3, abs_tol=1e-4):
            short.append(f"{name} (its return differs)")
        elif ratios[name] < goal or ours["first"] > theirs["first"]:
            short.append(name)
        floor = f"{ours['over_floor']:.1f}×" if ours["over_floor"] else ""
        print(
            f"| {name} | {ours['rate']:,.0f} | {theirs['rate']:,.0f} | {ratios[name]:,.1f}× "
            f"| {goal:,}× | {ours['first']:.1f} | {theirs['first']:.1f} | {floor} |",
            flush=True,
        )
    if timed := [ratio for name, ratio in ratios.items() if name in THROUGHPUT]:
        print(
            f"\nGeometric mean of {len(timed)} workloads: {statistics.geometric_mean(timed):.0f}×"
        )
    print(f"Short of the goal, or slower to start: {', '.join(short) or 'none'}")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(compare(*sys.argv[1:]))
