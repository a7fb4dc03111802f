"""Generated tables, and what the reference predicts for them."""

import csv
import io
from pathlib import Path

import numpy as np

from tests import reference

HEADER = ["id", "Height", "Visits", "Home town", "Member", "Plan"]
TOWNS = ["Lyon", "São Paulo", "Oslo"]
PLANS = ["basic", "family", "premium"]


def customers(n_rows, seed):
    """Return rows of text under HEADER, with a few gaps."""
    random = np.random.default_rng(seed)
    rows = []
    for number in random.permutation(n_rows):
        plan = random.integers(3)
        height = f"{random.normal(160 + 10 * plan, 8):.2f}" if random.random() > 0.05 else ""
        visits, member = random.integers(-5, 2500), random.choice(["yes", "no"])
        town = TOWNS[(plan + (random.random() < 0.3)) % 3]
        rows.append([f"{seed}{number:05}", height, str(visits), town, str(member), PLANS[plan]])
    return rows


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write(name, content):
    """Save bytes, text or rows."""
    if isinstance(content, list):
        content = as_csv(content)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_customers(n_train=120, n_test=25):
    """Save train.csv and test.csv, and return their rows."""
    train, test = customers(n_train, 1), customers(n_test, 2)
    write("train.csv", [HEADER, *train])
    write("test.csv", [HEADER, *test])
    return train, test


def scaled_numbers(train, test, scale):
    known, asked = (
        np.array([[float(cell or "nan") for cell in row[1:3]] for row in rows])
        for rows in (train, test)
    )
    known, asked = (np.where(np.isnan(x), np.nanmedian(known, axis=0), x) for x in (known, asked))
    offset, span = {
        "minmax": (known.min(axis=0), np.ptp(known, axis=0)),
        "standard": (known.mean(axis=0), known.std(axis=0)),
        "none": (0, 1),
    }[scale]
    return (known - offset) / span, (asked - offset) / span


def expected_shares(train, test, k, scale="minmax", power=2, weights="uniform"):
    """Return each plan's share of each test row's vote. A mismatch of text is a difference of 1."""
    known, asked = scaled_numbers(train, test, scale)
    texts, labels = np.array([row[3:5] for row in train]), np.array([row[5] for row in train])
    shares = []
    for row, numbers in zip(test, asked, strict=True):
        differences = np.hstack([known - numbers, texts != row[3:5]])
        distances = np.linalg.norm(differences, power, axis=1)
        nearest = np.argsort(distances, kind="stable")[None, :k]
        shares.append(reference.shares(distances[nearest], labels[nearest], PLANS, weights)[0])
    return np.array(shares)


def expected_labels(train, test, max_k, **settings):
    """Return predictions as the command writes them."""
    winners = [
        expected_shares(train, test, k, **settings).argmax(axis=1) for k in range(1, max_k + 1)
    ]
    labels = np.array(PLANS)[np.transpose(winners)].tolist()
    return {row[0]: predicted for row, predicted in zip(test, labels, strict=True)}
