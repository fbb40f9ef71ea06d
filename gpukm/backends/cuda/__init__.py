"""The CUDA back end. Importing this package loads no CUDA library."""
