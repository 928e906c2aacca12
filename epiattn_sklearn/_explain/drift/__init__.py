"""Compare new rows with the histograms that a model keeps of its training rows."""
