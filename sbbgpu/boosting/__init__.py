"""The default learner, which boosts evolved teams."""
