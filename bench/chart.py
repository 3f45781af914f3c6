#!/usr/bin/env python3
"""Draw the README's chart: `bench/compare.py --dunlin DIR | bench/chart.py > docs/leads.svg`."""

import math
import re
import sys

NAMES = {
    "node:latency": "latency", "node:transfer": "large messages", "node:stream": "message rate",
    "node:resend": "unchanged buffers",
    "node:halo": "halo exchange", "node:match": "matching", "node:datatype": "datatypes",
    "node:coll": "collectives", "node:rma": "MPI one-sided", "threads": "MPI_THREAD_MULTIPLE",
    "crowded": "8 ranks on 2 CPUs", "tcp": "TCP", "shmem": "OpenSHMEM", "start": "a job of 2 ranks",
    "start32": "a job of 32 ranks",
}
LEFT, DOUBLING, ROW, TOP = 190, 80, 22, 34


def place(lead: float) -> float:
    return LEFT + DOUBLING * math.log2(lead)


def main() -> None:
    summary = next(line for line in sys.stdin if line.startswith("lead:"))
    leads = [(NAMES[group], float(lead)) for group, lead in re.findall(r"([\w:]+) ([\d.]+)x", summary)]
    bottom = TOP + ROW * len(leads)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{bottom + 26}" font-family="sans-serif" '
          'font-size="13"><rect width="100%" height="100%" fill="white"/>')
    print('<text x="10" y="20" font-weight="bold">The fastest peer\'s time over Dunlin\'s, on a 2-CPU machine</text>')
    for mark in (1, 2, 4, 8, 16, 32):
        print(f'<path d="M{place(mark)} {TOP}V{bottom}" stroke="#ccc"/>'
              f'<text x="{place(mark)}" y="{bottom + 16}" text-anchor="middle">{mark}x</text>')
    for row, (name, lead) in enumerate(leads):
        y, end = TOP + ROW * row + ROW // 2, place(lead)
        print(f'<text x="10" y="{y + 4}">{name}</text>'
              f'<path d="M{LEFT} {y}H{end:.0f}" stroke="#2a6f97" stroke-width="14"/>'
              f'<text x="{max(end, LEFT) + 5:.0f}" y="{y + 4}">{lead:.1f}x</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
