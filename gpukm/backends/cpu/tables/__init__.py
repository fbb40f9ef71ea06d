"""Tables and nearest neighbours."""

from gpukm.backends.reference.tables import Tables


class NumbaTables(Tables):
    pass
