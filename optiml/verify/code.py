"""What a full check reads from a build. A worker does it, since the parent must stay free to hand out probes."""

from dataclasses import dataclass

from optiml.toolchain.build import Build
from optiml.verify.branches import Branches, branches_of
from optiml.verify.constants import Constants, constants_of


@dataclass(frozen=True)
class Code:
    branches: Branches
    constants: Constants


def code_of(built: Build) -> Code:
    return Code(branches_of(built), constants_of(built))
