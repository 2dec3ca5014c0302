import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from beamline_analysis import InputError
from beamline_analysis.registration import REACH, noise_factor, shift_image

shifts = st.tuples(st.floats(-7, 7), st.floats(-7, 7))


def noise(shape=(23, 37), masked=0.0):
    rng = np.random.default_rng(0)
    return np.where(rng.random(shape) < masked, np.nan, rng.normal(size=shape)).astype(np.float32)


@pytest.mark.parametrize("shift", [(0, 0), (3, -2), (-22, 36), (0, 37), (-1e12, 0)])
def test_whole_pixels_are_copied_exactly(shift):
    image = noise(masked=0.1)
    np.testing.assert_array_equal(shift_image(image, shift), ndimage.shift(image, shift, order=0, cval=np.nan))


@given(shifts)
def test_a_quadratic_is_shifted_exactly(shift):
    def surface(y, x):
        return (y * y - x * y + 2 * x * x + x) / 1000

    y, x = np.mgrid[:23, :37]
    moved = shift_image(surface(y, x), shift)
    assert moved.dtype == np.float32
    np.testing.assert_allclose(moved[9:-9, 9:-9], surface(y - shift[0], x - shift[1])[9:-9, 9:-9], atol=1e-5)


@given(shifts)
def test_the_mask_moves_and_does_not_grow(shift):
    image = noise(masked=0.1)
    np.testing.assert_array_equal(np.isnan(shift_image(image, shift)), np.isnan(shift_image(image, np.rint(shift))))


@given(shifts, st.integers(0, 22), st.integers(1, 8))
def test_a_block_of_rows_with_its_halo_gives_the_same_values(shift, start, rows):
    image, halo = noise(masked=0.05), math.ceil(abs(shift[0])) + REACH
    top = max(start - halo, 0)
    block = shift_image(image[top : start + rows + halo], shift)[start - top :][:rows]
    np.testing.assert_array_equal(block, shift_image(image, shift)[start : start + rows])


def test_a_three_pixel_grain_keeps_its_height_and_its_sum():
    image = np.pad(np.ones((3, 3)), 6)
    moved = shift_image(image, (0.5, -0.5))
    assert 1 <= moved[7, 7] < 1.15
    assert np.nansum(moved) == pytest.approx(9)


@pytest.mark.parametrize("shift", [(0, 0), (2, -1), (0.25, 0), (-1.5, 0.5)])
def test_noise_factor_predicts_the_variance(shift):
    image = noise((200, 300))
    assert np.nanvar(shift_image(image, shift)) / image.var() == pytest.approx(noise_factor(shift), rel=0.02)


def test_a_single_row_shifts_along_itself():
    np.testing.assert_allclose(shift_image(np.arange(9)[None], (0.2, 1.5))[0, 4:-1], np.arange(2.5, 6))


def test_a_shift_must_be_finite():
    with pytest.raises(InputError, match="a shift is nan"):
        shift_image(noise(), (np.nan, 0))
