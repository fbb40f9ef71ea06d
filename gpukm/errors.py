"""The errors that gpukm raises beside the built-in ones."""


def in_bytes(count: float) -> str:
    """A size, for a message."""
    unit, name = next(
        (each for each in ((1e9, "GB"), (1e6, "MB")) if count >= each[0]), (1e3, "kB")
    )
    return f"{count / unit:,.1f} {name}"


class DeviceError(RuntimeError):
    """A GPU was asked for and cannot be used. The message says why, and what to do."""


class ModelFormatError(ValueError):
    """A folder is not a saved model, is damaged, or comes from a newer release."""


class NoRowsError(ValueError):
    """No row is valid and has weight. A model that takes batches passes over such a one."""
