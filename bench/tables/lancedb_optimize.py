"""Runs LanceDB's optimize() on each table whose path comes on standard input, and answers with LanceDB's version.

It is a process of its own since LanceDB has its own environment.
"""

import sys
from pathlib import Path

import lancedb

for line in sys.stdin:
    table = Path(line.rstrip("\n"))
    lancedb.connect(table.parent).open_table(table.stem).optimize()
    print(lancedb.__version__, flush=True)
