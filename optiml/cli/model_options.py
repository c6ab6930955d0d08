"""The options that say how a model is asked."""

import json
from typing import Annotated, Any

from optiml.cli.options import option
from optiml.core.errors import InputError

Price = Annotated[str | None, option("Dollars per million tokens, if the model's are not listed.", "IN,OUT", "Model")]
MaxTokens = Annotated[int | None, option("The longest reply, reasoning included; 32768 by default.", panel="Model")]
ReasoningEffort = Annotated[str | None, option("As the server names it: low, medium or high.", panel="Model")]
RequestFields = Annotated[
    list[str] | None, option("A further field of each request: temperature=0.7. Repeatable.", "NAME=JSON", "Model")
]


def read_fields(items: list[str] | None) -> dict[str, Any]:
    """A value that is not JSON is text."""
    fields = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not (name and equals):
            raise InputError("--request-field takes NAME=VALUE, such as temperature=0.7.")
        try:
            fields[name] = json.loads(value)
        except ValueError:
            if value.startswith(("{", "[")):
                raise InputError(f"--request-field {name}: the value is not JSON.") from None
            fields[name] = value
    return fields
