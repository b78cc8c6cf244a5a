"""twins.py FIRST SECOND

Runs pairs of functions that have one name. The arguments are the loads of the two of each pair.
"""

import runpy
import sys
from typing import Callable, List

Work = Callable[[int], int]
LAMBDAS: List[Work] = [lambda count: sum(range(count)), lambda count: sum(range(count))]
IN_FILES: List[Work] = [runpy.run_path(f"{sys.path[0]}/{it}/util.py")["work"] for it in "ab"]

for _ in range(100):
    for pair in LAMBDAS, IN_FILES:
        for function, load in zip(pair, sys.argv[1:]):
            function(int(load) * 100_000)
