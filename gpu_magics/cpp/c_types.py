"""Converts the types of C, CUDA and ctypes to NumPy dtypes."""

import ctypes
import re
from typing import Any

import numpy as np

from gpu_magics.cuda.data_types import C_TYPES
from gpu_magics.errors import BadType

_DTYPE_NAMES = {
    name.removeprefix("thrust::"): dtype_name
    for dtype_name, c_type in C_TYPES.items()
    for name in (c_type.name, *c_type.aliases.split())
    if name
}
# An integer type's name without "int", "signed" and "unsigned", and NumPy's letter for that type.
_INTEGERS = {"": "i", "char": "b", "short": "h", "long": "l", "long long": "q", "__int64": "q"}
_VECTOR = re.compile(r"(?:__)?(u?(?:char|short|int|long|longlong)|half|float|double)([1-4])(?:_(?:16|32)a)?")
_CTYPES_POINTERS = (ctypes._Pointer, ctypes._CFuncPtr, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p)  # type: ignore[attr-defined]


def dtype_of(kind: Any) -> np.dtype:
    """Convert a type to a dtype. C names come before NumPy's, so "float" is float32 and "int" is int32."""
    try:
        if isinstance(kind, type) and issubclass(kind, (ctypes.Structure, ctypes.Union, *_CTYPES_POINTERS)):
            return _from_ctypes(kind)
        dtype = _from_name(kind) if isinstance(kind, str) else np.dtype(kind)
    except BadType:
        raise
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if kind is None or dtype is None or dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise BadType(
            f'{kind!r} is not an element type; give a C name such as "double" or "float3", '
            "a NumPy dtype or a ctypes.Structure"
        )
    return dtype


def is_bfloat16(kind: object) -> bool:
    return isinstance(kind, str) and _DTYPE_NAMES.get(kind) == "bfloat16"


def _from_name(name: str) -> np.dtype:
    if name.rstrip().endswith("*"):
        return np.dtype(np.uintp)
    words = [
        word for word in re.sub(r"(\w+::)+", "", name).split() if word not in ("const", "struct", "class")
    ]
    bare = " ".join(words)
    if hasattr(np, dtype_name := _DTYPE_NAMES.get(bare, "")):  # NumPy lacks bfloat16 and float8
        return np.dtype(dtype_name)
    width = " ".join(word for word in words if word not in ("int", "signed", "unsigned"))
    if words and width in _INTEGERS:
        return np.dtype(_INTEGERS[width].upper() if "unsigned" in words else _INTEGERS[width])
    if vector := _VECTOR.fullmatch(bare):
        part = _from_name(re.sub("^u", "unsigned ", vector[1]).replace("longlong", "long long"))
        return np.dtype([(field, part) for field in "xyzw"[: int(vector[2])]])
    return np.dtype(bare.removesuffix("_t") if re.fullmatch(r"u?int\d+_t", bare) else name)


def _from_ctypes(kind: Any) -> np.dtype:
    """Convert a ctypes type. NumPy's own conversion refuses pointers, which most CUDA structs hold."""
    if issubclass(kind, _CTYPES_POINTERS):
        return np.dtype(np.uintp)
    if issubclass(kind, ctypes.Array):
        array: Any = kind
        if array._type_ is ctypes.c_char:
            return np.dtype(f"S{array._length_}")
        item = _from_ctypes(array._type_)
        return np.dtype((item.base, (array._length_, *item.shape)))
    if issubclass(kind, ctypes.Union):
        raise BadType(f"{kind.__name__} is a union; give the type of the member that is in use")
    if not issubclass(kind, ctypes.Structure):
        simple: np.dtype = np.dtype(kind)
        return simple
    fields = [field for base in reversed(kind.__mro__) for field in vars(base).get("_fields_", ())]
    if not fields or any(len(field) > 2 for field in fields):
        cause = "has bit fields; declare each group of them as one integer" if fields else "has no _fields_"
        raise BadType(f"{kind.__name__} {cause}")
    return np.dtype(
        {
            "names": [name for name, _ in fields],
            "formats": [_from_ctypes(member) for _, member in fields],
            "offsets": [getattr(kind, name).offset for name, _ in fields],
            "itemsize": ctypes.sizeof(kind),
        }
    )
