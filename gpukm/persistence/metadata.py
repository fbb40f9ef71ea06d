"""A model's metadata: one line of strict JSON, with a format version and its own checksum."""

import hashlib
import json
import math
from contextlib import suppress
from typing import Any

import numpy as np

from gpukm.errors import ModelFormatError

FORMAT_VERSION = 1

_VERSION_KEY = "gpukmFormatVersion"
_FLOAT_TAG = "$float"


def checksum(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def damaged(file: str, problem: str) -> ModelFormatError:
    return ModelFormatError(
        f"The saved model is damaged: {file} {problem}. "
        "Copy the whole folder again from its source, or save the model again to a new folder."
    )


def encode(document: dict[str, Any]) -> bytes:
    """`document` as the file's bytes, with the format version and a checksum of itself added."""
    strict = {_VERSION_KEY: FORMAT_VERSION, **_to_strict(document)}
    strict["checksums"]["metadata"] = _own_checksum(strict)
    return json.dumps(strict, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def decode(content: bytes, file: str) -> dict[str, Any]:
    """The document that `encode` was given, once its version and checksum have passed."""
    strict = recognise(content, file)
    checksums = strict.get("checksums")
    recorded = checksums.pop("metadata", None) if isinstance(checksums, dict) else None
    with suppress(RecursionError, TypeError, ValueError):
        if recorded == _own_checksum(strict):
            return _from_strict(strict)
    raise damaged(file, "does not match its checksum")


def recognise(content: bytes, file: str) -> dict[str, Any]:
    """Parse metadata, requiring only that it is gpukm's, in a format that this release knows."""
    try:
        strict = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise damaged(file, f"is not valid JSON ({error})") from error
    version = strict.get(_VERSION_KEY) if isinstance(strict, dict) else None
    if type(version) is not int or version < 1:
        raise ModelFormatError(
            f"{file} was not written by gpukm: it has no valid {_VERSION_KEY!r}. "
            "Open it with the library that saved it."
        )
    if version > FORMAT_VERSION:
        raise ModelFormatError(
            f"{file} is in format version {version}, and this release of gpukm reads up to "
            f"version {FORMAT_VERSION}. Upgrade gpukm."
        )
    return strict


def _own_checksum(strict: dict[str, Any]) -> str:
    return checksum(json.dumps(strict, sort_keys=True, separators=(",", ":")).encode())


def _to_strict(value: Any) -> Any:
    """Tag the floats that JSON lacks. A key that begins with `$` gains one, so none is a tag."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT_TAG: repr(value)}
    if isinstance(value, list | tuple):
        return [_to_strict(item) for item in value]
    if isinstance(value, dict):
        return {_escape(key): _to_strict(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"Cannot save {value!r}: a {type(value).__name__} is not a JSON value.")


def _escape(key: object) -> str:
    if not isinstance(key, str):
        # `json` would turn it into a string, and it would come back as a different key.
        raise TypeError(f"Cannot save the key {key!r}: JSON keys are strings.")
    return f"${key}" if key.startswith("$") else key


def _from_strict(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_strict(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _FLOAT_TAG in value:
        return float(value[_FLOAT_TAG])
    return {key.removeprefix("$"): _from_strict(item) for key, item in value.items()}
