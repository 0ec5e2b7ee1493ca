"""`Dataset.encode_classes` against `np.unique`."""

import numpy as np
import pytest

from convexreg.problem.dataset import Dataset


@pytest.mark.parametrize(
    "labels",
    [[True, False, True], [7, -2, -2, 7], [0.5, 1.5, 0.5], [0.0, -0.0, 1.0], [2, 0, 1, 2], ["b", "a", "b"]],
)
def test_encode_classes_matches_unique(labels):
    classes, codes = Dataset.from_arrays(np.ones((len(labels), 1)), labels).encode_classes()
    expected_classes, expected_codes = np.unique(labels, return_inverse=True)
    np.testing.assert_array_equal(classes, expected_classes, strict=True)
    np.testing.assert_array_equal(codes, expected_codes, strict=True)
