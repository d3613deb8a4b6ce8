"""A Dask cluster's workers: sampled beside each one, and recorded in the kernel."""
