"""Choose fields, such as the one that holds the text, in a table or in a record."""

from collections.abc import Iterable, Mapping

from tokenpipe.inputs.columns import matching_names

Field = str | int | None
Fields = dict[str, str | int]  # each key of a row, and its name or its column's number in the file


def check_field(field: Field) -> None:
    if isinstance(field, bool) or not isinstance(field, str | int | None):
        raise TypeError(f"field is a name or a column number, not {type(field).__name__}.")
    if isinstance(field, int) and field < 0:
        raise ValueError(f"field={field} is not a column: they are numbered from 0.")


def as_fields(fields: str | Iterable[str] | Mapping[str, str | int]) -> Fields:
    names = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'fields is a list of names, or a dict such as {{"label": 0, "text": 2}}, not {fields!r:.60}.')
    if not names:
        raise ValueError("fields is empty. For all fields, leave it out.")
    found: Fields = dict(fields) if isinstance(fields, Mapping) else {name: name for name in names}
    for name, field in found.items():
        if field is None:
            raise TypeError(f"fields gives None for {name!r}. Give a name in the file, or a column number.")
        check_field(field)
    if len({isinstance(field, str) for field in found.values()}) > 1:
        raise ValueError("fields mixes names, which need a header, with column numbers, which mean that there is none.")
    return found


def choose_field(names: list[str], field: Field, location: str, advice: str = "", option: str = "field") -> str:
    """The one name that `field` means, among a header's or a record's."""
    match matching_names(names, field):
        case [name]:
            return name
        case []:
            problem = "say which field holds the text" if field is None else f"there is no field {field!r}"
            raise ValueError(f"{location}: {problem}. Pass {option}= one of {format_names(names)}.{advice}")
        case several:
            raise ValueError(f"{location}: {field!r} could be any of {format_names(several)}. Rename all but one.")


def format_names(names: Iterable[str]) -> str:
    """Names as an error message shows them."""
    return str([name if len(name) <= 60 else f"{name[:60]}..." for name in names])
