"""`strobe sweep`: timing a model in each combination of some settings."""
