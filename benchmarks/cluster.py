"""A linear SVC on a local Dask cluster, beside the same fit in memory.

python benchmarks/cluster.py [--rows 5000000] [--features 50] [--workers 2]
"""

import argparse
import resource
import sys
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from distributed.comm.tcp import TCP

from dualsvm import SVC
from dualsvm._util.progress import reporting_to


def make_data(rows, features, chunk_rows):
    """Two overlapping classes, so that about half of the rows are support vectors. The workers make and hold it."""
    random = da.random.default_rng(0)
    X = random.normal(size=(rows, features), chunks=(chunk_rows, -1)).persist()
    y = (X.sum(axis=1) / np.sqrt(features) + random.normal(size=rows, chunks=chunk_rows) > 0).persist()
    wait([X, y])
    return X, y


def timed_fit(X, y):
    began = time.perf_counter()
    model = SVC(kernel="linear").fit(X, y)
    return model, time.perf_counter() - began


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def count_writes():
    """Make this process count every byte that Dask writes to a socket."""
    write, TCP.written = TCP.write, 0

    async def counting(self, *arguments, **options):
        size = await write(self, *arguments, **options)
        TCP.written += size
        return size

    TCP.write = counting


def bytes_per_step(client, X, y):
    """The median traffic of a step, between all processes, with Dask's own messages."""
    readings = []

    def read(backend, gap):
        readings.append(TCP.written + sum(client.run(lambda: TCP.written).values()))

    with reporting_to(read):
        SVC(kernel="linear").fit(X, y)
    return np.median(np.diff(readings))


def compare_with_memory(rows, features, workers):
    X, y = make_data(rows, features, min(250_000, -(-rows // workers)))
    spread, spread_seconds = timed_fit(X, y)
    peak = peak_megabytes()  # Before this process holds the data. It includes the scheduler.
    whole, whole_seconds = timed_fit(X.compute(), y.compute())
    print(f"{rows:,} × {features} on {workers} workers, with {len(spread.support_):,} support vectors\n")
    print("| Fit | Seconds | Steps | Gap | Canonical |\n|---|---:|---:|---:|---|")
    for name, model, seconds in (("cluster", spread, spread_seconds), ("in memory", whole, whole_seconds)):
        gap, canonical = model.certificate_.gap, model.unrefined_ or "yes"
        print(f"| {name} | {seconds:.1f} | {model.n_iter_[0]} | {gap:.0e} | {canonical} |")
    print(f"\nTime ratio {spread_seconds / whole_seconds:.2f}. Client's peak memory {peak:.0f} MB.")
    print(f"The two w differ by at most {np.abs(spread.coef_ - whole.coef_).max():.0e}.\n")


def measure_traffic(client, chunk_sizes, features, workers):
    count_writes()
    client.run(count_writes)
    print("| Rows in a chunk | Data, MB | Moved in a step, kB |\n|---:|---:|---:|")
    for chunk_rows in chunk_sizes:
        X, y = make_data(2 * workers * chunk_rows, features, chunk_rows)
        print(f"| {chunk_rows:,} | {X.nbytes / 1e6:,.1f} | {bytes_per_step(client, X, y) / 1e3:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--chunk-rows", type=int, nargs="*", default=[1000, 10_000, 100_000])
    options = parser.parse_args()
    cluster = LocalCluster(
        n_workers=options.workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        timed_fit(*make_data(1000, options.features, 250))  # So that no import is timed.
        compare_with_memory(options.rows, options.features, options.workers)
        measure_traffic(client, options.chunk_rows, options.features, options.workers)


if __name__ == "__main__":
    main()
