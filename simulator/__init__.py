"""Radio model, scenarios, baselines, scoring and the papers' experiments."""
