"""A search's words with its model. A server's replies and told ones take the same path."""

from dataclasses import replace

from optiml import llm
from optiml.core.events import Judged, Proposed, Request
from optiml.core.records import Program, Usage
from optiml.runner.prompt_context import brief_for
from optiml.search.state import Search


def worded(search: Search, request: Request) -> Request:
    """The request with its prompt."""
    node = search.nodes[request.node]
    if request.kind == "judge":
        assert node.parent is not None and node.parent.diagnosis is not None
        prompt = llm.judge_prompt(node.parent.edit.program, node.parent.diagnosis, node.edit)
    else:
        prompt = llm.prompt(brief_for(search, request))
    return replace(request, prompt=prompt)


def subject_of(search: Search, request: Request) -> Program:
    """The program that a reply's patches apply to."""
    return search.nodes[request.node if request.repairs is None else request.repairs].edit.program


def answer_from(request: Request, subject: Program, reply: str, usage: Usage | None = None) -> Proposed | Judged:
    if request.kind == "judge":
        return Judged(request.id, *llm.read_judgement(reply), reply, usage)
    try:
        return Proposed(request.id, llm.read_reply(subject, reply), reply=reply, usage=usage)
    except llm.BadReply as error:
        return Proposed(request.id, None, error.reason, error.title, reply, usage)
