"""Why a Dask task failed, or lost its worker. None of it uses the kernel's own figures."""
