"""What a pickled estimator holds. It names only public classes, and plain arrays.

| Key | Value |
|---|---|
| `_format` | `FORMAT`. Raise it, and add to `MIGRATIONS`, when this table changes |
| `attributes` | The parameters and the public fitted attributes, by name |
| `rows` | An array, a CSR matrix's (data, indices, indptr, shape), or None before `fit` |
| `labels` | A classifier's `classes`, `codes` and `class_weights`, each a list by output |
| `values` | A regressor's targets |
| `sample_weight` | An array, or None |
| `encoder` | The `state()` of the `Encoder` that made the rows, or None |
"""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from mrknn.prediction.model import Model
from mrknn.prediction.targets import Labels, Values
from mrknn.search import Rows
from mrknn.tables.encode.encoder import Encoder

FORMAT = 2
State = dict[str, Any]


def _from_format_1(old: State) -> State:
    """Format 1 was the estimator's `vars`, and gave tied places to the earlier rows."""
    rows, values = old.pop("_rows", None), old.pop("_targets", None)
    labels = {name: old.pop(f"_{name}", None) for name in ("codes", "class_weights")}
    labels["classes"] = old["classes_"] if old.get("outputs_2d_") else [old.get("classes_")]
    if "weights" in old:
        old |= {"ties": "first", "scale": None, "feature_weights": None}
    targets = {"labels": labels["codes"] and labels, "values": values}
    return {"attributes": old, "rows": rows, "sample_weight": None, "encoder": None, **targets}


MIGRATIONS = [_from_format_1]


def pack(attributes: State, model: Model | None) -> State:
    """Return an estimator's state."""
    state: State = dict.fromkeys(["rows", "labels", "values", "sample_weight", "encoder"])
    if model is not None:
        rows, targets = model.whole_rows(), model.whole_targets()
        state["rows"], state["encoder"] = rows, model.encoder and model.encoder.state()
        state["sample_weight"] = targets and targets.sample_weight
        if issparse(rows):
            state["rows"] = rows.data, rows.indices, rows.indptr, rows.shape
        if isinstance(targets, Labels):
            names = "classes", "codes", "class_weights"
            state["labels"] = {name: getattr(targets, name) for name in names}
        elif targets is not None:
            state["values"] = targets.values
    return state | {"_format": FORMAT, "attributes": attributes}


def unpack(state: State) -> tuple[State, Rows | None, Labels | Values | None, Encoder | None]:
    """Return the attributes, rows, targets and encoder of a state in any format."""
    state = dict(state)
    if (saved := state.pop("_format")) > FORMAT:
        raise ValueError(
            f"This model was saved in format {saved} by a newer mrknn, and this one reads "
            f"formats up to {FORMAT}. Upgrade mrknn to open it."
        )
    for migrate in MIGRATIONS[saved - 1 :]:
        state = migrate(state)
    rows = state.pop("rows")
    if isinstance(rows[0] if isinstance(rows, tuple) else rows, np.memmap):
        # joblib has mapped every array to a file that may be written again.
        state = deepcopy(state)
    if isinstance(rows, tuple):
        rows = csr_array(rows[:3], shape=rows[3])
    targets = None if state["values"] is None else Values(state["values"], state["sample_weight"])
    labels = state["labels"] and Labels(**state["labels"], sample_weight=state["sample_weight"])
    encoder = state["encoder"] and Encoder.from_state(state["encoder"])
    return state["attributes"], rows, labels or targets, encoder
