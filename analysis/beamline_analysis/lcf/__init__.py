"""Linear combination fitting: each pixel as a mixture of reference spectra."""
