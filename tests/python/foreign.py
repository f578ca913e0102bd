import numpy as np
import pytest

needs_versioned_dlpack = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0",
    reason="the stand-in exports through NumPy, whose capsules have versions and flags from 2.1",
)


class Foreign:
    """A tensor of a library that anymul knows only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
