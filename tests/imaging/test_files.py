"""Picture files, checked against what other libraries write and read."""

import numpy as np
import pytest
import tifffile

from drn_jax.errors import UserError
from drn_jax.imaging import files


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("channels", [1, 3])
def test_floats_are_read_and_written_as_they_are(tmp_path, channels, dtype):
    pixels = np.random.default_rng(0).normal(0, 300, (5, 7, channels)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels.squeeze(), photometric="rgb" if channels == 3 else None)
    picture = files.read(tmp_path / "a.tif")
    assert picture.colour.dtype == np.float32 and (picture.colour == pixels.astype(np.float32)).all()
    files.write(tmp_path / "b.tif", picture)
    assert (np.atleast_3d(tifffile.imread(tmp_path / "b.tif")) == picture.colour).all()
    with pytest.raises(UserError, match="cannot hold float"):
        files.write(tmp_path / "b.png", picture)


def test_pixels_that_are_not_finite_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0, np.nan]], np.float32))
    with pytest.raises(UserError, match="NaN"):
        files.read(tmp_path / "a.tif")
