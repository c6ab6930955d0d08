"""Asking the compiler how a program is called."""

from collections.abc import Sequence

from optiml.core.records import Card, Program
from optiml.core.signature import Parameter, read_element, read_signature
from optiml.core.task import Subject
from optiml.source import read
from optiml.toolchain.build import build

_COPY_GLOBAL = """
    if (optiml_in) cudaMemcpyToSymbol({name}, optiml_buffers[{index}], sizeof({name}), 0, cudaMemcpyDeviceToDevice);
    else cudaMemcpyFromSymbol(optiml_buffers[{index}], {name}, sizeof({name}), 0, cudaMemcpyDeviceToDevice);"""


def describe(program: Program, card: Card, parameters: Sequence[str], variables: Sequence[str] = ()) -> Subject:
    """`variables` are the device globals that belong to the workload. Raises BuildError."""

    def ask(questions: Sequence[tuple[str, str]]) -> list[tuple[int, str]]:
        facts = (f"template struct optiml_entry::optiml_fact<{k}, {n}, {t} >;" for k, (n, t) in enumerate(questions, 1))
        answers = build(program, card.arch, "\n".join(facts)).facts
        return [answers[key] for key in range(1, len(questions) + 1)]

    def field_names(struct: str) -> Sequence[str] | None:
        return next(filter(None, (read(text).struct_fields(struct) for text in program.files.values())), None)

    signature = read_signature(build(program, card.arch).facts[0][1], parameters, ask, field_names)
    if not variables:
        return Subject(program, card, signature)
    answers = ask([(f"sizeof({name})", f"decltype({name})") for name in variables])
    for name, (size, spelling) in zip(variables, answers, strict=True):
        element = read_element(spelling.split("[")[0], ask, field_names)
        signature += (Parameter(name, "global", element, length=size // element.size),)
    copies = "".join(_COPY_GLOBAL.format(name=name, index=index) for index, name in enumerate(variables))
    epilogue = f'extern "C" void optiml_copy_globals(void** optiml_buffers, int optiml_in) {{{copies}\n}}\n'
    return Subject(program, card, signature, epilogue)
