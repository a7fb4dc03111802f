"""Tell three cultivars' wines apart, searching over the scaling, the metric and K."""

from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from mrknn import MRKNNClassifier

X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

pipeline = Pipeline([("scale", "passthrough"), ("knn", MRKNNClassifier())])
grid = {
    "scale": ["passthrough", MinMaxScaler(), StandardScaler()],
    "knn__metric": ["euclidean", "manhattan"],
    "knn__n_neighbors": [1, 5, 11, 21],
}
search = GridSearchCV(pipeline, grid).fit(X_train, y_train)

print("Best:", search.best_params_)
print(f"Test accuracy: {search.score(X_test, y_test):.3f}")
