"""Save a DataFrame in each format that the command reads. Its last column is the label."""

import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
from sklearn.datasets import dump_svmlight_file


def saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def as_csv(frame):
    return frame.to_csv(index=False).encode()


def _attribute(name, column, number):
    if pd.api.types.is_numeric_dtype(column):
        return f"@attribute '{name}' {number}\n"
    return f"@attribute '{name}' {{{', '.join(map(repr, column.unique()))}}}\n"


def as_arff(frame, spell=lambda row: ",".join(map(repr, row)), number="numeric", ending=""):
    header = "".join(_attribute(name, frame[name], number) for name in frame)
    rows = "\n".join(map(spell, frame.astype(object).to_numpy().tolist()))
    return f"% Made up\n@relation table\n{header}{ending}@data\n{rows}\n%\n".encode()


def as_keel(frame):
    label = frame.columns[-1]
    frame = frame[[label, *frame.columns[:-1]]]
    ending = f"@inputs {', '.join(frame.columns[1:])}\n@outputs {label}\n"
    return as_arff(frame, lambda row: ", ".join(map(str, row)), "real[0.0, 9.0]", ending)


def _sparse(row):
    return "{" + ", ".join(f"{at} {value!r}" for at, value in enumerate(row) if value) + "}"


def as_libsvm(frame, zero_based=False):
    X, y = frame.iloc[:, :-1].to_numpy(), frame.iloc[:, -1]
    return saved(lambda stream: dump_svmlight_file(X, y, stream, zero_based=zero_based))


def as_zip(frame):
    def save(stream):
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("table.csv", as_csv(frame))

    return saved(save)


def as_arrow_stream(frame):
    def save(stream):
        table = pa.table(frame)
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table, max_chunksize=7)

    return saved(save)


def as_json_lines(frame):
    return frame.to_json(orient="records", lines=True).encode()


FORMATS = {
    "csv": as_csv,
    "csv.xz": lambda frame: lzma.compress(as_csv(frame)),
    "csv.zip": as_zip,
    "txt": lambda frame: frame.to_string(index=False).encode(),
    "arff": as_arff,
    "sparse.arff.gz": lambda frame: gzip.compress(as_arff(frame, _sparse)),
    "dat": as_keel,
    "jsonl": as_json_lines,
    "parquet": lambda frame: frame.to_parquet(),
    "feather": lambda frame: saved(frame.to_feather),
    "arrow": as_arrow_stream,
    "orc": lambda frame: frame.to_orc(),
    "xlsx": lambda frame: saved(lambda stream: frame.to_excel(stream, index=False)),
}
# These hold only numbers.
NUMERIC_FORMATS = {"libsvm": as_libsvm, "t.bz2": lambda frame: bz2.compress(as_libsvm(frame))}
