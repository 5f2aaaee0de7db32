"""Models that are linear in features, and the fitter that they share."""
