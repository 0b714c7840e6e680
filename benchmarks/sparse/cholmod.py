"""Times CHOLMOD's factorisation and two solves on 5-point grids, to set beside the sparse crate's benchmark.

Usage: cholmod.py CELLS... The analysis is reused, and each time is the least of several, on one thread.
"""

import os
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import cvxopt
import scipy.sparse as sp
from cvxopt import cholmod


def least_ms(cells: int, supernodal: int) -> float:
    line = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (cells - 1, cells - 1))
    lower = sp.tril(sp.kronsum(line, line)).tocoo()
    lower.eliminate_zeros()
    matrix = cvxopt.spmatrix(lower.data, lower.row.tolist(), lower.col.tolist())
    cholmod.options["supernodal"] = supernodal
    factors = cholmod.symbolic(matrix)
    times = []
    for _ in range(max(3, 4096 // cells)):
        sides = [cvxopt.matrix(1.0, (lower.shape[0], 1)) for _ in range(2)]
        start = time.process_time()
        cholmod.numeric(matrix, factors)
        for side in sides:
            cholmod.solve(factors, side)
        times.append(time.process_time() - start)
    return 1e3 * min(times)


for cells in map(int, sys.argv[1:]):
    print(f"square-{cells}: simplicial {least_ms(cells, 0):.2f} ms, supernodal {least_ms(cells, 2):.2f} ms")
