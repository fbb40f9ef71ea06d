"""gpukm.spark beside MLlib, on local[2]."""
