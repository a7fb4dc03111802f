"""Classify handwritten digits with every K from 1 to 10, from a single search."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from mrknn import MRKNNClassifier

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = MRKNNClassifier(max_k=10).fit(X_train, y_train)

print(" K  accuracy")
for k, accuracy in enumerate(model.score_all_k(X_test, y_test), start=1):
    print(f"{k:2}  {accuracy:.4f}")
