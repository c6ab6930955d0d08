"""Jinja templates, in a folder of the package that uses them."""

import functools

import jinja2


@functools.cache
def templates(package: str, folder: str) -> jinja2.Environment:
    """A name that is not given is an error, and HTML is escaped."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, folder),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
