"""Find where a file has the columns of a layout."""

from typing import NamedTuple

from mrknn.tables.errors import TableError, counted, listed
from mrknn.tables.schema.heading import Heading
from mrknn.tables.schema.layout import Layout


class Places(NamedTuple):
    """Columns of a file.

    Attributes
    ----------
    places : list of int or None
        One for each column of the layout.
    key : int or None
        The ids, if they are wanted.
    kept : list of int
        Those that `Choices.keep` names, in a test file.
    """

    places: list[int | None]
    key: int | None
    kept: list[int]


def match_columns(layout: Layout, heading: Heading, is_test: bool) -> Places:
    """Raises TableError if the file lacks a column that is needed."""
    first, choices = layout.heading, layout.choices
    if heading.indexes and not first.indexes:
        places = _match_indexes(layout, heading)
    else:
        places = first.match(heading, layout.label if is_test else None)
    needed = layout.features + [layout.label] * (not is_test)
    if missing := [column for column in needed if places[column] is None]:
        raise _lacking(layout, heading, missing, places, is_test)
    key = _find_key(layout, heading, places, is_test) if is_test or choices.training_ids else None
    return Places(places, key, heading.choose_all(choices.keep, "--keep") if is_test else [])


def _match_indexes(layout: Layout, heading: Heading) -> list[int | None]:
    """A LIBSVM file has the features alone, in their order, and the label."""
    features = layout.features
    if len(features) != len(heading.indexes):
        raise TableError(
            f"{heading.file} has {counted(len(heading.indexes), 'feature')} and "
            f"{layout.heading.file} has {len(features)}, so they cannot be matched."
        )
    places = {column: place for place, column in enumerate([*features, layout.label])}
    return list(map(places.get, range(len(layout.heading.names))))


def _lacking(
    layout: Layout, heading: Heading, missing: list[int], places: list[int | None], is_test: bool
) -> TableError:
    first, fix, options = layout.heading, "", []
    titles = listed(list(map(first.title, missing)))
    if layout.is_frozen:
        return TableError(f"{heading.file} lacks column {titles}, which {first.file} needs.")
    if layout.label not in missing and len(missing) < len(layout.features):
        options = ["--drop", ",".join(map(first.word, missing))]
    if is_test and len(missing) == 1:
        name = first.argument(missing[0])
        fix = f" If it is the label, use --label {name}. Otherwise use --drop {name}."
        if layout.choices.label is None and places[layout.label] is not None:
            options = ["--label", first.word(missing[0])]
    return TableError(
        f"{heading.file} lacks column {titles}, which {first.file} has.{fix}", *options
    )


def _find_key(
    layout: Layout, heading: Heading, places: list[int | None], is_test: bool
) -> int | None:
    """Return a file's column of ids."""
    name = layout.choices.id
    if layout.choices.no_id:
        return None
    if name and heading.named and layout.heading.named and not name.isdecimal():
        return heading.choose(name, "--id") if is_test or heading.find(name) else None
    own = [column for column in heading.find("id") if column not in places]
    shared = [places[column] for column in layout.ids]
    keys = shared[:1] if name else own + shared
    return next((key for key in keys if key is not None), None)
