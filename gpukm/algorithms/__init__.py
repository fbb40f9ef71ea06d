"""The algorithms: loops on the host, in passes over a Dataset, that never ask where rows are."""
