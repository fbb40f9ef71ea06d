"""The primitives that one block of rows offers, in NumPy.

This back end is complete. It defines the right answer, serves small inputs, and is the base of
the others, which replace only the hot primitives. Centres reach every primitive as points. It reads
sparse rows as dense ones, a tile at a time.
"""

from gpukm.backends.reference.draws import Draws
from gpukm.backends.reference.medians import Medians
from gpukm.backends.reference.skipping import Skipping
from gpukm.backends.reference.sums import Sums
from gpukm.backends.reference.tables import Tables
from gpukm.backends.reference.warping import Warping


class ReferenceBackend(Sums, Draws, Tables, Skipping, Medians, Warping):
    """Each base is one family of primitives."""
