"""Topics in text under KL, with each topic's top words.

`python examples/topics.py FILE` takes a document from each line. With no file it reads the
manual of five parts of SciPy.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
from scipy import linalg, ndimage, optimize, signal, special, stats
from sklearn.feature_extraction.text import CountVectorizer

from gpukm import GeneralizedKMeans

if len(sys.argv) > 1:
    documents = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
else:
    modules = linalg, ndimage, optimize, signal, stats
    pages = (inspect.getdoc(getattr(m, name)) or "" for m in modules for name in m.__all__)
    documents = [page.partition("Examples")[0] for page in pages]

counter = CountVectorizer(stop_words="english", token_pattern="[a-z]{4,}", min_df=3, max_df=0.3)
counts = counter.fit_transform(documents)
counts, words = counts[counts.getnnz(axis=1) > 0], counter.get_feature_names_out()

model = GeneralizedKMeans(7, divergence="kl", input_transform="normalize", random_state=0)
sizes = model.fit(counts).summary_.cluster_sizes

# A centre is a distribution of words. Its top words are those that most set it apart.
overall = np.average(model.cluster_centers_, axis=0, weights=sizes)
for size, topic in zip(sizes, model.cluster_centers_, strict=True):
    top = np.argsort(-special.rel_entr(topic, overall))[:7]
    print(f"{size:4} documents: {', '.join(words[top])}")
