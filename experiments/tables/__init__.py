"""The default fit beside LightGBM, on logs whose policies have a true value to compare."""
