"""Choose K and the weighting for diagnosing tumours, and draw the scores in choose_k.png."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from mrknn import KCurveDisplay, MRKNNClassifierCV

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# Five searches, one for each fold, score all 100 candidates.
model = MRKNNClassifierCV(max_k=50, cv=5, weights=["uniform", "distance"], scaler=StandardScaler())
model.fit(X_train, y_train)

print(f"Best: K = {model.n_neighbors_}, {model.weights_} weights, scoring {model.best_score_:.3f}")
print(f"Test accuracy: {model.score(X_test, y_test):.3f}")
KCurveDisplay.from_estimator(model).figure_.savefig("choose_k.png")
