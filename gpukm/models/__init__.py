"""For each estimator: its parameters, its fitted state, how it predicts and what it saves."""
