"""Fast, exact unsupervised learning for scikit-learn."""
