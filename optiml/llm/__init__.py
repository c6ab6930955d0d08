"""Asking a language model for edits: the prompt, the client, and the reading of replies."""

from optiml.llm.client import Client, ModelError, Reply
from optiml.llm.prompting import prompt
from optiml.llm.replies import BadReply, read_reply

__all__ = ["BadReply", "Client", "ModelError", "Reply", "prompt", "read_reply"]
