"""`fewfix.surveys.Locator`, the scikit-learn estimator. See docs/library.md."""
