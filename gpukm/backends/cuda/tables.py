"""Tables and nearest neighbours."""

from gpukm.backends.reference.tables import Tables


class CudaTables(Tables):
    pass
