"""Asking a language model for edits: the prompt, the client, and the reading of replies."""

from optiml.llm.client import Client, ModelError, Reply
from optiml.llm.drafts import draft_prompt, read_draft
from optiml.llm.judge import judge_prompt, read_judgement
from optiml.llm.prompt_builder import prompt
from optiml.llm.replies import BadReply, read_reply

__all__ = [
    "BadReply",
    "Client",
    "ModelError",
    "Reply",
    "draft_prompt",
    "judge_prompt",
    "prompt",
    "read_draft",
    "read_judgement",
    "read_reply",
]
