"""What one block of rows can do, on each kind of device."""

from gpukm.backends.reference import ReferenceBackend

Backend = ReferenceBackend
"""Every back end is the reference with some primitives replaced."""
