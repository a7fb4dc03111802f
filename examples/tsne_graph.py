"""Map handwritten digits with t-SNE from an exact neighbour graph, and draw tsne_graph.png."""

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE
from sklearn.pipeline import make_pipeline

from mrknn import MRKNNTransformer

X, y = load_digits(n_class=5, return_X_y=True)

PERPLEXITY = 20
points = make_pipeline(
    # t-SNE reads this many neighbours of each row.
    MRKNNTransformer(n_neighbors=3 * PERPLEXITY + 1),
    TSNE(metric="precomputed", init="random", perplexity=PERPLEXITY, max_iter=400, random_state=0),
).fit_transform(X)

figure = Figure(layout="constrained")
ax = figure.subplots()
for digit in range(5):
    ax.scatter(*points[y == digit].T, s=8, label=str(digit))
ax.set(title="Handwritten digits, by t-SNE", xticks=[], yticks=[])
figure.legend(title="Digit", loc="outside right center", markerscale=2)
figure.savefig("tsne_graph.png")
print(f"Placed {len(points)} digits.")
