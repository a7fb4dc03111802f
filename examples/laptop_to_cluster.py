"""Problem: a model works on a laptop. Will a cluster give the same answer?

python examples/laptop_to_cluster.py              # rehearse a Hadoop job in subprocesses
python examples/laptop_to_cluster.py hadoop       # or spark, or multiprocessing
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from mrknn import MRKNNClassifier
from mrknn.backends import MRJobBackend

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

model = MRKNNClassifier(n_neighbors=5, n_partitions=4).fit(X_train, y_train)
on_laptop = model.kneighbors(X_test)
print(f"Test accuracy: {model.score(X_test, y_test):.3f}")

# A fitted model can change its backend. The training set is staged at the first search.
model.set_params(backend=sys.argv[1] if len(sys.argv) > 1 else MRJobBackend("local"), verbose=1)
on_cluster = model.kneighbors(X_test)
model.close()

# Pixels are small integers, so many distances are tied. Even those fall in the same order.
print("Same distances and neighbours:", all(map(np.array_equal, on_laptop, on_cluster)))
