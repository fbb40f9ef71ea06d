"""Steps that show what a task holds. An executor imports them along with `Probed`."""

import time
from operator import add

import numpy as np

from gpukm import divergences
from gpukm.arrays import to_host
from gpukm.data import step, steps
from gpukm.divergences.builtin import SquaredEuclidean


@divergences.register
class Probed(SquaredEuclidean):
    name = "probed"


@step(add)
def sleep(block, seconds):
    time.sleep(seconds)
    return len(block)


@step(add)
def contents(block):
    table = np.column_stack([to_host(block.values), to_host(block.weights)]).tolist()
    return tuple((block.offset + i, *row) for i, row in enumerate(table))


@step(steps.nothing)
def number_rows(block):
    numbers = block.backend.xp.arange(block.offset, block.offset + len(block))
    block.columns["count"], block.columns["third"] = numbers, numbers % 3
    block.columns["negated"] = -block.values[:, :1]


@step(add)
def increment(block, amount):
    block.columns["count"] = block.columns["count"] + amount
    return int(block.columns["count"].sum())
