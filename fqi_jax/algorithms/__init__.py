"""Build Bellman targets, then regress on them: FQI, its evaluation form, and DQN."""
