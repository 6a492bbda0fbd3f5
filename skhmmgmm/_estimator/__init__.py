"""What the public estimators share: checking, encoding and delegating."""
