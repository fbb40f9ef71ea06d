"""A codebook for embeddings: product quantisation, which stores each vector in a few bytes.

`python examples/codebook.py FILE.npy` takes a matrix of embeddings. With no file it embeds
scikit-learn's handwritten digits.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from gpukm import GeneralizedKMeans

BYTES, QUERIES = 8, 200

vectors = np.load(sys.argv[1]) if len(sys.argv) > 1 else PCA(32).fit_transform(load_digits().data)
queries, stored = np.split(vectors.astype("float32"), [QUERIES])

# Each byte picks one of 256 centres for its share of the columns.
shares = [slice(first, None, BYTES) for first in range(BYTES)]
books = [GeneralizedKMeans(256, random_state=0).fit(stored[:, share]) for share in shares]
codes = np.column_stack([book.labels_ for book in books]).astype("uint8")

# A query's squared distance from a stored vector is then a sum of look-ups.
tables = [book.transform(queries[:, share]) ** 2 for book, share in zip(books, shares, strict=True)]
distances = sum(table[:, code] for table, code in zip(tables, codes.T, strict=True))

true = NearestNeighbors(n_neighbors=1).fit(stored).kneighbors(queries)[1]
found = (distances.argsort(axis=1)[:, :10] == true).any(axis=1).mean()
print(f"{stored.nbytes // codes.nbytes} times smaller, and the nearest vector is in the top ten:")
print(f"{found:.0%} of the time")
