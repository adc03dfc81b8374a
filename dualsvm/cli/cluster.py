"""``--scheduler``: a command's work on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from dualsvm.errors import BackendError, InputError, require_extra

CONNECT_SECONDS = 5
"""How long to wait for the scheduler to answer, and then again for it to have a worker."""
_REMEDY = "Start one with `dask scheduler` and `dask worker ADDRESS`, and give the address that it prints."


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Run Dask's and joblib's work on the cluster whose scheduler is at ``address``. With None, run it locally."""
    if address is None:
        yield
        return
    require_extra("dask", "distributed", "A cluster")
    from distributed import Client, KilledWorker
    from joblib import parallel_config

    if not address.strip():  # Dask would take this as a request to start a cluster.
        raise InputError(f"The scheduler's address is empty. {_REMEDY}")
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r} ({error}). {_REMEDY}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            remedy = f"Start one with `dask worker {address}`."
            raise InputError(f"The cluster at {address} has no workers. {remedy}") from None
        try:
            with parallel_config(backend="dask", n_jobs=-1):
                yield
        except KilledWorker:
            cause = "A task killed every worker that ran it, most likely for lack of memory."
            remedy = "See the workers' logs, and give them more memory or smaller chunks."
            raise BackendError(f"{cause} {remedy}") from None
        except CancelledError as error:
            raise BackendError(f"The cluster at {address} dropped the work. {error}") from None
