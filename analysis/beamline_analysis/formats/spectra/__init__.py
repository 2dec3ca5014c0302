"""Reference spectra, I0 spectra and lists of energies."""
