"""What a rewritten kernel needs at file level: its constants, and the device functions that it calls."""

import itertools
import re
from dataclasses import dataclass, field

from optiml.rewrites.emit.skeleton import skeleton
from optiml.source.kernel import Domain, Kernel
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import WORDS, combined
from optiml.source.syntax import Binary, Conditional, Expr, Name
from optiml.source.trees import declared_in


@dataclass
class Helpers:
    """Hands out names that clash with nothing, and collects the definitions behind them."""

    kernel: Kernel
    taken: set[str] = field(default_factory=set)
    names: dict[object, str] = field(default_factory=dict)
    owners: list[object] = field(default_factory=list)
    definitions: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.taken |= self.kernel.taken | declared_in(self.kernel.body)

    @staticmethod
    def around(domain: Domain) -> "Helpers":
        return Helpers(domain.kernel, domain.taken)

    def local(self, hint: str, meaning: object = None) -> str:
        """A variable's name. One meaning, by default the hint, always gets one name."""
        meaning = hint if meaning is None else meaning
        if meaning not in self.names:
            self.names[meaning] = claim(hint, self.taken)
        return self.names[meaning]

    def owned(self, hint: str, owner: object, *details: object) -> str:
        """A variable's name for this very statement or fold, and for no other that is equal to it."""
        self.owners.append(owner)  # or a later one could get its identity
        return self.local(hint, (hint, id(owner), *details))

    def constant(self, hint: str) -> Name:
        return Name(self.kernel.unit.fresh(hint))

    def function(self, kind: str, op: str = "", segmented: bool = False, keeps_nan: bool = False) -> str:
        """The name of the function that the skeleton `kind` defines. One that an earlier rewrite added is reused."""

        def combine(a: str, b: str) -> Expr:
            is_beyond = Binary(">" if op == "max" else "<", Name(b), Name(a))
            return Conditional(is_beyond, Name(b), Name(a)) if keeps_nan else combined(op, Name(a), Name(b))

        hint = f"{kind.removesuffix('_reduce')}_{WORDS[op]}" if op else kind
        hint = f"segmented_{hint}" if segmented else hint
        words = {"word": WORDS.get(op), "combine": combine, "segmented": segmented}
        source, own = self.kernel.source, self.kernel.function
        name = hint
        for count in itertools.count(2):
            text = self._past_macros(skeleton(kind, name=name, **words), name)
            if name not in source.identifiers:
                self.definitions[name] = text
                break
            if (known := source.function(name)) and known.span[0] < own.span[0] and known.qualified_name == name:
                definition = "".join(source.text[slice(*known.span)].split())
                if "".join(text.split()).endswith(definition):
                    break
            name = f"{hint}_{count}"
        return name

    def _past_macros(self, text: str, name: str) -> str:
        """With other names for the variables of a helper that the file defines as macros, as it often does `N`."""
        source = self.kernel.source
        own = set(re.findall(r"\b(?:int|T|typename|unsigned|bool|Pack)[&*]? \(?&?(\w+)|, (\w+) =", text))
        for variable in {word for pair in own for word in pair} & source.macros.definitions.keys() - {name}:
            text = re.sub(rf"\b{variable}\b", self.kernel.unit.fresh(variable), text)
        return text

    def preamble(self, constants: str) -> str:
        return "\n\n".join(filter(None, [constants, *self.definitions.values()]))
