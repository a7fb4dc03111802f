"""Tell which package a docstring comes from, by the cosine distance between sparse TF-IDF rows.

The texts are those of the installed SciPy, so nothing is downloaded.
"""

import inspect

from scipy import integrate, interpolate, linalg, ndimage, optimize, signal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from mrknn import MRKNNClassifier

texts, packages = [], []
for package in integrate, interpolate, linalg, ndimage, optimize, signal:
    for _, function in inspect.getmembers(package, inspect.isfunction):
        # The examples would give the answer away in their imports.
        texts.append((function.__doc__ or "").partition("Examples")[0])
        packages.append(package.__name__)
train, test, y_train, y_test = train_test_split(texts, packages, stratify=packages, random_state=0)

model = make_pipeline(
    TfidfVectorizer(stop_words="english"), MRKNNClassifier(metric="cosine", weights="distance")
).fit(train, y_train)

print(f"Test accuracy: {model.score(test, y_test):.3f}")
questions = ["design a lowpass filter", "eigenvalues of a symmetric matrix", "find a root"]
for question, answer in zip(questions, model.predict(questions), strict=True):
    print(f"{question}: {answer}")
