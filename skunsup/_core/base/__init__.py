"""What the estimators share: validation, progress and scores."""
