"""Flags that are generated from the fields of an `OptionSet`, and the model flag."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from typing import Any, Literal, get_args, get_origin

from napari_deshadow.core.options import OptionSet


def parse_bands(text: str) -> tuple[int, ...]:
    """Convert band numbers that start at 1, as in GDAL, to indices."""
    numbers = [int(token) if token.strip().isdecimal() else 0 for token in text.split(",")]
    if len(numbers) != 3 or len(set(numbers) - {0}) != 3:
        raise ArgumentTypeError(
            f"expected three different band numbers that start at 1, such as 3,2,1, not {text!r}"
        )
    return tuple(number - 1 for number in numbers)


_TUPLE_SYNTAX: dict[str, dict[str, Any]] = {
    "bands": dict(type=parse_bands, metavar="R,G,B"),
    "data_range": dict(type=float, nargs=2, metavar=("BLACK", "WHITE")),
}


def _get_syntax(annotation: Any) -> dict[str, Any]:
    """Return the `add_argument` keywords that parse a scalar of type `annotation`."""
    if get_origin(annotation) is Literal:
        return dict(choices=get_args(annotation))
    if get_args(annotation):  # X | None
        return _get_syntax(get_args(annotation)[0])
    if annotation is bool:
        return dict(action=BooleanOptionalAction)
    return dict(type=annotation, metavar="N")


def add_option_flags(parser: ArgumentParser, option_set: type[OptionSet], *names: str) -> None:
    """Add a flag for each of the fields `names`, with the field's help text and default."""
    for name in names:
        field, help_text = option_set.model_fields[name], option_set.get_help(name)
        if field.default:
            help_text += f" Default: {'on' if field.default is True else field.default}."
        syntax = _TUPLE_SYNTAX.get(name) or _get_syntax(field.annotation)
        parser.add_argument(f"--{name.replace('_', '-')}", help=help_text, **syntax)


def add_model_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="FILE",
        help="a model file or run directory; by default the bundled model",
    )
