"""An SVC on a local Dask cluster, beside the same fit in memory.

python benchmarks/cluster.py [--rows 5000000] [--features 50] [--workers 2]
python benchmarks/cluster.py --kernel rbf [--rows 100000] [--features 10]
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


def timed_fit(kernel, X, y):
    began = time.perf_counter()
    model = SVC(kernel=kernel).fit(X, y)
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


def bytes_per_step(client, kernel, X, y):
    """The median traffic of a step, or of a kernel fit's round, between all processes, with Dask's own messages."""
    readings = []

    def read(backend, gap):
        readings.append(TCP.written + sum(client.run(lambda: TCP.written).values()))

    with reporting_to(read):
        SVC(kernel=kernel).fit(X, y)
    return np.median(np.diff(readings))


def compare_with_memory(kernel, rows, features, workers):
    X, y = make_data(rows, features, min(250_000, -(-rows // workers)))
    remote, remote_seconds = timed_fit(kernel, X, y)
    peak = peak_megabytes()  # Before this process holds the data. It includes the scheduler.
    whole, whole_seconds = timed_fit(kernel, X.compute(), y.compute())
    print(f"{rows:,} × {features} on {workers} workers, with {len(remote.support_):,} support vectors\n")
    print("| Fit | Seconds | Iterations | Gap | Canonical |\n|---|---:|---:|---:|---|")
    for name, model, seconds in (("cluster", remote, remote_seconds), ("in memory", whole, whole_seconds)):
        gap, canonical = model.certificate_.gap, model.unrefined_ or "yes"
        print(f"| {name} | {seconds:.1f} | {model.n_iter_[0]} | {gap:.0e} | {canonical} |")
    print(f"\nTime ratio {remote_seconds / whole_seconds:.2f}. Client's peak memory {peak:.0f} MB.")
    sample = X[:2000].compute()
    difference = np.abs(remote.decision_function(sample) - whole.decision_function(sample)).max()
    print(f"The two models' scores differ by at most {difference:.0e}.\n")


def measure_traffic(client, kernel, chunk_sizes, features, workers):
    count_writes()
    client.run(count_writes)
    print("| Rows in a chunk | Data, MB | Moved in a step, kB |\n|---:|---:|---:|")
    for chunk_rows in chunk_sizes:
        X, y = make_data(2 * workers * chunk_rows, features, chunk_rows)
        print(
            f"| {chunk_rows:,} | {X.nbytes / 1e6:,.1f} | {bytes_per_step(client, kernel, X, y) / 1e3:.0f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kernel", default="linear")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--features", type=int)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--chunk-rows", type=int, nargs="*")
    kernel = parser.parse_args().kernel
    if kernel == "linear":
        parser.set_defaults(rows=5_000_000, features=50, chunk_rows=[1000, 10_000, 100_000])
    else:
        parser.set_defaults(rows=100_000, features=10, chunk_rows=[10_000, 30_000])
    options = parser.parse_args()
    cluster = LocalCluster(
        n_workers=options.workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        timed_fit(kernel, *make_data(1000, options.features, 250))  # So that no import is timed.
        compare_with_memory(kernel, options.rows, options.features, options.workers)
        measure_traffic(client, kernel, options.chunk_rows, options.features, options.workers)


if __name__ == "__main__":
    main()
