"""A user's own estimator, which has scikit-learn's methods and none of its base classes."""

import numpy as np


class NearestMean:
    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y):
        self.means_ = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
        return self

    def decision_function(self, X):
        return -(np.abs(X[:, None] - self.means_) ** self.power).sum(axis=2)

    def predict(self, X):
        return self.decision_function(X).argmax(axis=1)
