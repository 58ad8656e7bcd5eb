"""SQuAD's nested JSON as one row for each question, in the shape that `datasets` gives it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any


def is_squad(value: Any) -> bool:
    """Also its flat form, in which "data" holds the rows themselves."""
    data = value.get("data") if isinstance(value, dict) else None
    if not (isinstance(data, list) and data and isinstance(data[0], dict)):
        return False
    return "paragraphs" in data[0] or {"question", "context"} <= data[0].keys()


def squad_rows(value: dict[str, Any], path: Path) -> Iterator[tuple[Any, str]]:
    """Each row, and where it is."""
    is_nested = "paragraphs" in value["data"][0]
    for number, article in enumerate(value["data"]):
        location = f"{path}, data[{number}]"
        try:
            rows = list(_questions(article)) if is_nested else [article]
        except (KeyError, TypeError, AttributeError) as error:
            problem = f"the key {error} is missing" if isinstance(error, KeyError) else "a value has another type"
            raise ValueError(
                f'{location} is not an article of SQuAD: {problem}. Each of its "paragraphs" needs a "context" and '
                '"qas". Each of those needs a "question", and each of its "answers" a "text" and an "answer_start".'
            ) from None
        yield from ((row, location) for row in rows)


def _questions(article: Any) -> Iterator[dict[str, Any]]:
    for paragraph in article["paragraphs"]:
        for asked in paragraph["qas"]:
            row = {"id": asked.get("id"), "title": article.get("title", "")}
            row |= {"context": paragraph["context"], "question": asked["question"]}
            if "answers" in asked or asked.get("is_impossible"):  # a test set has none
                answers = [] if asked.get("is_impossible") is True else asked["answers"]
                row["answers"] = {key: [answer[key] for answer in answers] for key in ["text", "answer_start"]}
            yield row
