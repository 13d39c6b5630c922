"""What has been learned about one app, as bytes for the store: a compressed safetensors file, with a checksum."""

import hashlib
import zlib
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from apportion_models.arrays import NamedArrays
from apportion_models.domain.tensors import DAMAGE

# A change of an array's name or shape is noticed without this. A change of its meaning is not.
FORMAT_VERSION = 1
MAX_BYTES = 16 * 2**20
# Higher levels take much longer, and find little more in floating-point numbers.
_COMPRESSION_LEVEL = 1


class Encoded(NamedTuple):
    format_version: int
    checksum: str
    data: bytes


def encode(arrays: NamedArrays) -> Encoded:
    plain = save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    data = zlib.compress(plain, _COMPRESSION_LEVEL)
    return Encoded(FORMAT_VERSION, hashlib.sha256(data).hexdigest(), data)


def decode(encoded: Encoded) -> NamedArrays:
    """Raises ValueError, with a clause that says why. Whether the arrays make sense is for their policy to say."""
    if encoded.format_version != FORMAT_VERSION:
        raise ValueError(f"it is in format {encoded.format_version!r}, and this version reads format {FORMAT_VERSION}")
    if not isinstance(encoded.data, bytes) or hashlib.sha256(encoded.data).hexdigest() != encoded.checksum:
        raise ValueError("it does not match its checksum")
    try:
        return load(zlib.decompressobj().decompress(encoded.data, MAX_BYTES))
    except (*DAMAGE, zlib.error) as error:
        raise ValueError(f"its arrays cannot be read ({error})") from None
