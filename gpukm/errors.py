"""The errors that gpukm raises beside the built-in ones."""


class DeviceError(RuntimeError):
    """A GPU was asked for and cannot be used. The message says why, and what to do."""


class ModelFormatError(ValueError):
    """A folder is not a saved model, is damaged, or comes from a newer release."""


class NoRowsError(ValueError):
    """No row is valid and has weight. A model that takes batches passes over such a one."""
