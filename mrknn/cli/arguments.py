"""The command's options."""

import argparse
import codecs
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from mrknn import __version__

DEFAULT_MAX_K = {"fit": 10, "predict": 10, "tune": 30}
# These are filled in after parsing, since a stored model has its own.
DEFAULTS = {"task": "classify", "scale": "minmax", "weights": "uniform", "ties": "share"}
WEIGHTS = ["uniform", "distance", "tricube", "gaussian"]
INPUT_FORMATS = ["csv", "whitespace", "arff", "keel", "libsvm", "jsonl"]
INPUT_FORMATS += ["parquet", "feather", "orc", "excel"]
SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt])(?:i?b)?", re.IGNORECASE)

FIT_EXAMPLES = """examples:
  mrknn fit train.csv -k 5 -o model.mrknn
  mrknn fit 'parts/*.parquet' --task regress --label price --memory 4G -o model.mrknn"""
PREDICT_EXAMPLES = """examples:
  mrknn predict train.csv --test test.csv --max-k 10
  mrknn predict 'parts/*.csv.gz' --test test.csv -k 5 --proba -o predictions.csv
  mrknn predict --model model.mrknn --test new/ --neighbors 3 -o predictions.jsonl
  mrknn predict -r hadoop --test test.csv 'hdfs:///data/train/*.csv'"""
TUNE_EXAMPLES = """examples:
  mrknn tune train.csv --max-k 50 --plot k.png
  mrknn tune train.csv --cv 5 --weights uniform,distance --scoring f1_macro"""


def _at_least(lowest: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {lowest} or more")
        return int(text)

    return convert


def _jobs(text: str) -> int:
    if not text.removeprefix("-").isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of workers, or -1 for all")
    return int(text)


def _power(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+|inf", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def _size(text: str) -> int:
    if not (match := SIZE.fullmatch(text)) or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 4G")
    return math.ceil(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1))


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return codecs.lookup(name).name


def _separator(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t"}.get(text, text)
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, or 'tab'")
    return text


def _weightings(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if not set(names) <= set(WEIGHTS):
        raise argparse.ArgumentTypeError(f"{text!r} is not one or more of {','.join(WEIGHTS)}")
    return names


def _add_shared(add: Callable[..., Any]) -> None:
    add("-k", type=_at_least(1), help="write the prediction for this K alone")
    add(
        "--weights",
        choices=WEIGHTS,
        metavar="NAME",
        help="uniform (default), distance, tricube or gaussian",
    )
    add(
        "--memory",
        type=_size,
        default="1G",
        metavar="SIZE",
        help="keep on disk whatever would take more than this (default: 1G)",
    )


def _add_fit(command: argparse.ArgumentParser) -> None:
    command.add_argument("-o", "--output", required=True, metavar="MODEL", help="its folder")
    _add_shared(command.add_argument)


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--model", help="a folder from mrknn fit, or from an estimator's save")
    add("--test", required=True, nargs="+", action="append", help="files, folders, globs or -")
    _add_shared(add)
    add("--proba", action="store_true", help="add each class's probability")
    add("--neighbors", type=_at_least(1), default=0, metavar="N", help="add the N nearest rows")
    add("--keep", action="append", default=[], metavar="A,B", help="add these test columns")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a .json, .jsonl, .csv or .parquet file, or - (default: predictions.json)",
    )
    formats = ["json", "jsonl", "csv", "parquet"]
    add("--format", choices=formats, help="if the output's name does not say")
    add("--report", metavar="FILE", help="write the scores and the confusion matrix as JSON")
    add(
        "--plot",
        metavar="FILE",
        help="draw each K's score or, with -k alone, the confusion matrix: .png, .svg or .pdf",
    )


def _add_tune(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--cv", type=_at_least(2), metavar="N", help="use N shuffled folds")
    add("--bootstrap", type=_at_least(1), metavar="N", help="use N resamples of the rows")
    add = command.add_argument
    add("--plot", metavar="FILE", help="draw the score for each K, as .png, .svg or .pdf")
    add("--seed", type=_at_least(0), default=0, help="for --cv and --bootstrap (default: 0)")
    add(
        "--scoring",
        metavar="NAME",
        help="a scikit-learn scorer, such as f1_macro (default: accuracy, or r2)",
    )
    add(
        "--weights",
        type=_weightings,
        default="uniform",
        help="uniform (the default), distance, tricube, gaussian, or A,B to compare them",
    )
    add(
        "--memory",
        type=_size,
        default="8G",
        metavar="SIZE",
        help="refuse training files that would take more than this (default: 8G)",
    )


def _add_model(add: Callable[..., Any]) -> None:
    add("--task", choices=["classify", "regress"], help="predict a class (default) or a number")
    add(
        "--metric",
        choices=["euclidean", "manhattan", "chebyshev", "minkowski", "cosine"],
        metavar="NAME",
        help="euclidean (the default), manhattan, chebyshev, minkowski or cosine",
    )
    add("-p", type=_power, help="the power of the minkowski metric")
    add(
        "--scale",
        choices=["minmax", "standard", "none"],
        help="how each numeric column is scaled (default: minmax)",
    )
    add("--class-weight", choices=["balanced"], help="give rare classes heavier votes")
    add("--feature-weights", choices=["auto"], help="learn how much each column should count")
    add(
        "--ties",
        choices=["share", "first"],
        help="rows tied for the last places share them (the default), or the first take them",
    )


def _add_columns(group: Any) -> None:
    group.add_argument(
        "--label", metavar="COLUMN", help="what to predict (default: the last column)"
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--id", metavar="COLUMN", help="names each row, and keys the output")
    add("--no-id", action="store_true", help="the first column is a feature; key by row number")
    for option, meaning in {
        "--features": "use only these",
        "--drop": "leave these out",
        "--categorical": "take each value of these as a category, just as typed",
    }.items():
        group.add_argument(option, action="append", default=[], metavar="A,B", help=meaning)


def _add_dialect(add: Callable[..., Any]) -> None:
    add("--input-format", choices=INPUT_FORMATS, metavar="NAME", help=", ".join(INPUT_FORMATS))
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add("--encoding", type=_encoding, default="utf-8", metavar="NAME", help="(default: utf-8)")
    add("--separator", type=_separator, metavar="CHAR", help="between fields")
    add("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark: . or ,")
    add("--header", action=argparse.BooleanOptionalAction, help="whether files have column names")
    add("--skip", type=_at_least(0), default=0, metavar="N", help="lines above each training table")
    add("--skip-test", type=_at_least(0), default=0, metavar="N", help="and above the test table")


def _add_backend(group: Any) -> None:
    add = group.add_mutually_exclusive_group().add_argument
    add("-r", "--runner", metavar="NAME", help="an mrjob runner: inline, local or hadoop")
    add("--backend", metavar="NAME", help="threading (default), multiprocessing, hadoop or spark")
    add = group.add_argument
    add("-j", "--jobs", type=_jobs, metavar="N", help="local workers (default: every core)")
    add("--partitions", type=_at_least(1), metavar="N", help="cut the training rows into N parts")
    add("-c", "--conf-path", action="append", metavar="FILE", help="an mrjob.conf")
    add("--python-bin", metavar="COMMAND", help="the Python that mrjob's tasks run")
    add("--environment", metavar="ARCHIVE", help="a packed Python environment for them")
    add("-D", "--jobconf", action="append", metavar="KEY=VALUE", help="a Hadoop setting")


def _add_command(commands: Any, name: str, purpose: str, usage: str, examples: str) -> None:
    command = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        usage=f"mrknn {name} {usage} [options]",
        epilog=examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.set_defaults(keep=[], plot=None)
    add = command.add_argument
    add("train", nargs="*", metavar="TRAIN", help="files, folders, globs, or - for standard input")
    add(
        "--max-k",
        "--max_K",
        "--max_k",
        type=_at_least(1),
        metavar="K",
        help=f"answer every K from 1 to this (default: {DEFAULT_MAX_K[name]})",
    )
    {"fit": _add_fit, "predict": _add_predict, "tune": _add_tune}[name](command)
    add("-q", "--quiet", action="store_true", help="show no summary or progress")
    _add_model(command.add_argument_group("the model").add_argument)
    _add_columns(command.add_argument_group("columns, by name or by number from 1"))
    _add_dialect(command.add_argument_group("files, if mrknn cannot tell").add_argument)
    _add_backend(command.add_argument_group("where to search"))


def _sort_files(options: argparse.Namespace, command: argparse.ArgumentParser) -> None:
    """If nothing else names the training rows, they follow the one test file of a `--test`."""
    if not (options.train or options.model):
        options.train = [name for names in options.test for name in names[1:]]
        options.test = [names[:1] for names in options.test]
    options.test = [name for names in options.test for name in names]
    if bool(options.train) == bool(options.model):
        command.error("name either training files or --model")
    if options.model and options.skip:
        command.error("--skip is for training files: with --model, use --skip-test")


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options, or exit with help or a usage error."""
    parser = argparse.ArgumentParser(
        prog="mrknn",
        description="Exact k-nearest-neighbour classification of tables, here or on a cluster.",
        epilog="See 'mrknn COMMAND --help' for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"mrknn {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", prog="mrknn")
    purpose = "answer the rows of test files, for every K at once"
    usage = "(TRAIN... | --model MODEL) --test TEST..."
    _add_command(commands, "predict", purpose, usage, PREDICT_EXAMPLES)
    purpose = "store a model of training files of any size"
    _add_command(commands, "fit", purpose, "TRAIN... -o MODEL", FIT_EXAMPLES)
    purpose = "score every K, by leave-one-out or by resampling"
    _add_command(commands, "tune", purpose, "TRAIN...", TUNE_EXAMPLES)
    purpose = "compile the kernels that a model needs, or the common ones"
    warm = commands.add_parser("warm", help=purpose, description=f"{purpose.capitalize()}.")
    warm.add_argument(
        "model", nargs="?", metavar="MODEL", help="a stored model, or a pickle of one"
    )

    options, others = parser.parse_known_args(arguments)
    command = commands.choices[options.command]
    if unknown := [word for word in others if word.startswith("-") and word != "-"]:
        command.error(f"unknown option {unknown[0]}")
    if options.command == "warm":
        return parser.parse_args(arguments)
    # Training files may also follow the options.
    options.train += others
    options.arguments = list(arguments)
    options.training_ids = options.command == "fit" or bool(getattr(options, "neighbors", 0))
    options.given = [name for name in DEFAULTS if getattr(options, name)]
    vars(options).update({name: DEFAULTS[name] for name in DEFAULTS.keys() - options.given})
    if options.command == "predict":
        _sort_files(options, command)
    elif not options.train:
        command.error("name the training files")
    if options.task == "regress" and options.class_weight:
        command.error("--class-weight is for classes, and --task regress has none")
    if options.p is not None and options.metric not in (None, "minkowski"):
        command.error(f"-p is the power of the minkowski metric, not of {options.metric}")
    if options.command != "tune" and (options.k or 0) > (options.max_k or math.inf):
        command.error("-k cannot be above --max-k")
    return options
