"""`optiml mcp`."""

import importlib.util

from optiml.cli.output import clear_errors
from optiml.core.errors import UnsupportedError


def mcp() -> None:
    """Serve check, profile, predict, optimize, ask and tell to a coding agent, over standard input and output."""
    with clear_errors(False):
        if importlib.util.find_spec("mcp") is None:
            raise UnsupportedError("The MCP server needs the official SDK. Install it: pip install 'mcp>=2,<3'")
    from optiml.mcp import server

    server().run("stdio")
