"""From frames as measured to registered absorbance, one plane per energy."""
