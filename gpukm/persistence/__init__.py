"""The saved format, which Python and Spark share. It knows nothing about estimators."""

from gpukm.persistence.model import (
    SavedModel,
    check_place,
    holds_model,
    interpreting,
    read_model,
    write_model,
)

__all__ = ["SavedModel", "check_place", "holds_model", "interpreting", "read_model", "write_model"]
