"""How much CPU time the surrogate takes to load and to forecast. Needs no GPU.

    python -m benchmarks.surrogate.speed

The larger stores hold copies of the shipped measurements under other names.
"""

import os
import statistics
import tempfile
import time
from dataclasses import replace

from optiml.surrogate import Surrogate, store
from optiml.surrogate.data import read_measurements
from optiml.surrogate.learned import shipped_model


def main() -> None:
    rows = read_measurements()
    print("| Stored measurements | Loading | Median forecast | Slowest in 100 |\n|--:|--:|--:|--:|")
    for copies in (0, 1, 10):
        with tempfile.TemporaryDirectory() as home:
            os.environ["OPTIML_HOME"] = home
            for copy in range(copies):
                store.add([replace(row, operation=f"{row.operation} {copy}") for row in rows])
            shipped_model.cache_clear()
            start = time.process_time()
            surrogate = Surrogate.load(rows[0].card)
            loading, ms = time.process_time() - start, []
            for row in rows[::10]:
                start = time.process_time()
                surrogate.forecast(row.observation)
                ms.append(1000 * (time.process_time() - start))
        slowest = statistics.quantiles(ms, n=100)[-1]
        print(f"| {copies * len(rows):,} | {loading:.2f} s | {statistics.median(ms):.1f} ms | {slowest:.1f} ms |")


if __name__ == "__main__":
    main()
