"""What fits and estimates share: encoders, splits, regressions and the model of the logger."""
