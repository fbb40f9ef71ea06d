"""Sound spectra under Itakura-Saito, which weighs quiet frequencies as much as loud ones.

`python examples/spectra.py FILE.wav` cuts a recording into its kinds of sound. With no file it
makes one: a loud chord, a quiet chord and a quiet hiss, in turn.
"""

import sys

import numpy as np
from scipy import signal
from scipy.io import wavfile

from gpukm import GeneralizedKMeans

if len(sys.argv) > 1:
    rate, sound = wavfile.read(sys.argv[1])
    sound = sound.reshape(len(sound), -1).mean(axis=1)
else:
    rate, rng = 8000, np.random.default_rng(0)
    beat = np.arange(rate) / rate
    low, high = (np.sin(2 * np.pi * np.outer(beat, [f, 1.5 * f])).sum(axis=1) for f in (220, 1200))
    parts = [low * np.linspace(1, 0.4, rate), 0.02 * high, 0.01 * rng.normal(size=rate)]
    sound = np.concatenate(parts * 2) + 1e-3 * rng.normal(size=6 * rate)

frequencies, times, power = signal.spectrogram(sound, rate, "hann", nperseg=256)
for divergence in "squared_euclidean", "itakura_saito":
    model = GeneralizedKMeans(3, divergence=divergence, refine=True, random_state=0).fit(power.T)
    timeline = "".join(map(str, model.labels_[:: 1 + len(times) // 60]))
    levels = 10 * np.log10(model.cluster_centers_.sum(axis=1) * frequencies[1])
    print(f"{divergence:18} {timeline}  levels {levels.round()} dB")
