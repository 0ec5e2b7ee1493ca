"""Fitted models and their predictors."""
