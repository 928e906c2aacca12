"""The networks behind the estimators."""
