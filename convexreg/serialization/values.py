"""Python values as a JSON tree that refers to numeric arrays, and back.

Lists, strings, finite numbers and None stand for themselves. Any other value is an object {tag: content}.
"""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.losses.custom import CustomLoss
from convexreg.penalties.custom import Custom
from convexreg.serialization.records import RECORDS, STORED_NAMES


def encode_value(value: Any, arrays: dict[str, Array]) -> Any:
    """Return the JSON tree of `value`, and add its arrays to `arrays`."""

    def encode_items(items: Any) -> list[Any]:
        return [encode_value(item, arrays) for item in items]

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return encode_value(value.item(), arrays)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return encode_items(value)
    if isinstance(value, tuple):
        return {"tuple": encode_items(value)}
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return {"objects": encode_items(value)}
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = value
        return {"array": key}
    if sparse.issparse(value):
        value = sparse.csr_array(value)
        return {"csr": encode_items([value.data, value.indices, value.indptr, value.shape])}
    if isinstance(value, Custom):
        options = [] if (value.lam, value.name) == (1, None) else [value.lam, value.name]
        return {"custom": [value.penalty is not None, value.constraints is not None, *options]}
    if isinstance(value, CustomLoss):
        return {"custom_loss": None}
    if tag := STORED_NAMES.get(type(value)):
        attributes = RECORDS[tag].attributes.items()
        return {tag: {stored: encode_value(getattr(value, name), arrays) for stored, name in attributes}}
    raise InputError(
        f"A model file holds no code, and so cannot hold a {type(value).__name__}. Labels must be numbers or "
        "text, and losses, penalties and feature steps convexreg's own: apply other steps before fitting."
    )


def decode_value(node: Any, arrays: Mapping[str, Array]) -> Any:
    """Return the value of a JSON tree. Only the classes in `RECORDS` and custom terms are instantiated."""
    if isinstance(node, list):
        return [decode_value(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    match tag:
        case "float":
            return float(content)
        case "tuple":
            return tuple(decode_value(content, arrays))
        case "objects":
            return np.array(decode_value(content, arrays), dtype=object)
        case "array":
            return arrays[content]
        case "csr":
            *components, shape = decode_value(content, arrays)
            matrix = sparse.csr_array(tuple(components), shape)
            matrix.check_format(full_check=True)  # compiled loops do not check the indices
            return matrix
        case "custom":
            penalty, constraints = (_raise_missing_function if is_given else None for is_given in content[:2])
            return Custom(penalty, constraints, *content[2:])
        case "custom_loss":
            return CustomLoss(_raise_missing_function)
    cls, attributes = RECORDS[tag]
    return cls(**{attributes[stored]: decode_value(child, arrays) for stored, child in content.items()})


def _raise_missing_function(*_: Any) -> NoReturn:
    raise InputError("a model file does not hold its functions, so declare the model again to solve it")
