"""Datasets: blocks of rows somewhere, and the steps that run on them."""

from gpukm.backends.csr import Csr
from gpukm.data.block import Block
from gpukm.data.dataset import Dataset, LocalDataset
from gpukm.data.steps import Step, step

__all__ = ["Block", "Csr", "Dataset", "LocalDataset", "Step", "step"]
