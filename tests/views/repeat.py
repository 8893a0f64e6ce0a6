"""Prints a trace whose calls are repeated, later each time, until there are COUNT of them.

repeat.py TRACE.jsonl.gz COUNT
"""

import gzip
import re
import sys
from itertools import cycle

CALL = re.compile(r'\{"type":"call","seq":\d+(.*,"time":)(\d+)(,.*\n)')


def main(path: str, count: str) -> None:
    with gzip.open(path, "rt") as file:
        *lines, end = file
    calls = [(found[1], int(found[2]), found[3]) for found in map(CALL.match, lines) if found]
    length = max(time for _, time, _ in calls) + 10**8
    sys.stdout.writelines(line for line in lines if not CALL.match(line))
    sys.stdout.writelines(
        f'{{"type":"call","seq":{seq}{head}{time + seq // len(calls) * length}{tail}'
        for seq, (head, time, tail) in zip(range(int(count)), cycle(calls))
    )
    sys.stdout.write(end)


if __name__ == "__main__":
    main(*sys.argv[1:])
