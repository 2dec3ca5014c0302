"""Numbers from a stack: edge positions, and what else is measured on its spectra."""
