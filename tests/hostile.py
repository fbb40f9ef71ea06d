"""A Dataset that does everything that a cluster of machines is allowed to do.

Every step and result crosses as bytes. Between steps the rows are cut into new blocks, or caches
vanish; calls are repeated; and results are combined in any order and any tree. An algorithm
that gives the same bits here as on one plain block relies on nothing but the seam.
"""

import random
from collections import Counter
from itertools import pairwise

from gpukm import records
from gpukm.backends.rows import Cache
from gpukm.data import Block, Dataset, steps


class HostileDataset(Dataset):
    """Dense or sparse rows on `backend`. `mischief` counts what has been done to them."""

    def __init__(self, backend, values, weights=None, seed=0, most_blocks=4):
        super().__init__(backend, *values.shape, values.dtype)
        self.values = backend.put(values)
        self.weights = None if weights is None else self.xp.asarray(weights)
        self.random, self.most_blocks = random.Random(seed), most_blocks
        self.mischief = Counter()
        self.blocks = [Block(backend, self.values, self.weights)]

    def _run(self, step, number, arguments):
        # Blocks must sometimes last, or no step would ever meet a cache.
        if self.random.random() < 0.3:
            self._cut_afresh()
        request = step.request(number, arguments)
        answers = {}
        for block in self.random.sample(self.blocks, len(self.blocks)):
            answers[block.offset] = self._ask(block, request)
            while self.random.random() < 0.15:
                self.mischief["retry"] += 1
                answers[block.offset] = self._ask(block, request)
        return self._decode(self._combine(step, list(answers.values())))

    def _ask(self, block, request):
        if self.random.random() < 0.1:
            self.mischief["cache"] += 1
            block.cache.clear()
        self._drop_slots(block.cache)
        return steps.answer(block, request)

    def _drop_slots(self, cache):
        for slot, (_, value) in list(cache._slots.items()):
            if self.random.random() < 0.1:
                self.mischief["slot"] += 1
                cache.drop(slot)
            elif isinstance(value, Cache):
                self._drop_slots(value)

    def _combine(self, step, answers):
        if len(answers) == 1:
            return answers[0]
        middle = self.random.randrange(1, len(answers))
        halves = (self._combine(step, half) for half in (answers[:middle], answers[middle:]))
        return records.encode(step.combine(*map(self._decode, halves)))

    def _decode(self, answer):
        return records.decode(answer, self.xp.asarray)

    def _cut_afresh(self):
        count = self.random.randint(1, min(self.most_blocks, self.size))
        cuts = sorted(self.random.sample(range(1, self.size), count - 1))
        if cuts and self.random.random() < 0.5:  # Chance alone would seldom leave one row.
            cuts[-1] = cuts[-2] + 1 if len(cuts) > 1 else self.random.choice([1, self.size - 1])
        columns = {name: self.column(name) for name in self.blocks[0].columns.values}
        self.blocks = []
        for start, stop in pairwise([0, *cuts, self.size]):
            weights = None if self.weights is None else self.weights[start:stop].copy()
            block = Block(self.backend, self.values[start:stop].copy(), weights, start)
            for name, column in columns.items():
                block.columns[name] = column[start:stop].copy()
            self.blocks.append(block)
            self.mischief["one row" if len(block) == 1 else "block"] += 1

    def column(self, name):
        return self.xp.concatenate([block.columns[name] for block in self.blocks])

    def subset(self, column, value):
        kept = self.xp.flatnonzero(self.column(column) == value)
        if not len(kept):
            raise ValueError(f"No row has {column} equal to {value}.")
        return self._of(self.values[kept], None if self.weights is None else self.weights[kept])

    def derive(self, column):
        return self._of(self.column(column), self.weights)

    def _of(self, values, weights):
        seed = self.random.getrandbits(32)
        return HostileDataset(self.backend, values, weights, seed, self.most_blocks)
