"""Pass loads that are contiguous along another axis than the stores through a tile of shared memory."""

import re
from dataclasses import dataclass

from optiml.rewrites.contraction import tile_code
from optiml.rewrites.contraction.tile_axes import Tiling, check_can_move, fixed, inputs, needed
from optiml.rewrites.contraction.vectors import Vector, as_vector
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, Access, Axis, Domain, Kernel, domain_of
from optiml.source.kernel.statements import power_of_two_above
from optiml.source.syntax import Body, Expr, Name, Type
from optiml.source.trees import replace_where

_SHARED_BYTES = 40 * 1024  # of the 48 kB that a block may declare; padding takes some of the rest


@dataclass(frozen=True)
class _Read:
    name: str
    type: Type
    load: Expr
    vector: Vector | None
    coordinates: Body

    @property
    def padding(self) -> int:
        return max(1, 4 // (size_of(self.type) or 4))


def _run(access: Access, domain: Domain) -> list[Axis]:
    """The axes along which the access is contiguous, fastest first."""
    run: list[Axis] = []
    length = ONE
    while access.index:
        steps = (length, -length) if not run else (length,)
        axis = next((a for a in domain.axes if a not in run and access.index.coefficient(a.name) in steps), None)
        if axis is None:
            break
        run.append(axis)
        length *= axis.extent
    return run


def check_reads_cross_stores(kernel: Kernel) -> tuple[Tiling, list[Access]]:
    """Rows are the axes along which the loads are contiguous, and columns those of the stores."""
    domain = domain_of(kernel).split
    moved = [access for access in domain.accesses if access.space == "global"]
    written = next((run for access in moved if access.kind == "write" and (run := _run(access, domain))), None)
    if written is None:
        raise Declined("no store is contiguous along an axis")
    crossing = [
        (access, run)
        for access in moved
        if access.kind == "read" and not access.loops and not access.conditions and size_of(access.type)
        if (run := _run(access, domain))
        and run[0] != written[0]
        and written[0].name in inputs(domain.scope, access.node)
    ]
    if not crossing:
        raise Declined("no unconditional load is contiguous along another axis than the stores")
    read = crossing[0][1]
    rows = read[: read.index(written[0])] if written[0] in read else read
    columns = written[: min([written.index(axis) for axis in rows if axis in written], default=len(written))]
    batches = [axis for axis in domain.axes if axis not in rows and axis not in columns]
    a, b, c = (tuple(map(digits.of_axis, group)) for group in (batches, rows, columns))
    tiling = Tiling(domain, a, b, c, fixed(domain.body, domain.scope))
    loads = list({access.node: access for access, run in crossing if run[0] == read[0]}.values())
    check_can_move(tiling, tuple(load.node for load in loads), set())
    return tiling, loads


def options(kernel: Kernel) -> list[Option]:
    tiling, loads = check_reads_cross_stores(kernel)
    element_bytes = sum(size_of(load.type) or 0 for load in loads)
    most_m, most_n = (max(4, power_of_two_above(tiling.timed(side))) for side in (tiling.rows, tiling.columns))
    found: dict[tuple[int, ...], Option] = {}
    for area, longest, threads, width, prior in (
        (4096, 64, 256, 8, 0.9),
        (4096, 64, 512, 8, 0.6),
        (8192, 64, 256, 8, 0.6),
        (4096, 64, 256, 1, 0.5),
        (1024, 32, 128, 8, 0.4),
    ):
        while area * element_bytes > _SHARED_BYTES:
            area //= 2
        tile_n = min(most_n, area // min(longest, most_m, area // 4))
        tile_m = area // tile_n
        settings = {"tile_m": tile_m, "tile_n": tile_n, "threads": min(threads, max(32, area // 8)), "width": width}
        found.setdefault(tuple(settings.values()), Option(dict(settings), prior))
    return list(found.values())


def transform(kernel: Kernel, settings: Settings) -> str:
    tiling, loads = check_reads_cross_stores(kernel)
    own = (*digits.declarations(tiling.rows, "$m"), *digits.declarations(tiling.columns, "$at"), *tiling.definitions)
    reads = []
    for at, load in enumerate(loads):
        assert load.type is not None
        width = min(settings["width"], settings["tile_m"], 16 // (size_of(load.type) or 16))
        vector = as_vector(load, tiling.rows, width, tiling.domain) if width > 1 else None
        name = "$" + re.sub(r"\W", "_", load.buffer) + f"_tile{at or ''}"
        reads.append(_Read(name, load.type, load.node, vector, needed(own, (load.node,))))
    elements = {read.load: Name(f"{read.name}[$x + $v][$y]") for read in reads}
    point = replace_where(tiling.domain.body, lambda node: elements.get(node) if isinstance(node, Expr) else None)
    ending = tile_code.ending(tiling, point, min(settings["width"], settings["tile_n"]))
    vectors = [*(read.vector for read in reads), ending.vector]
    constants = skeleton(
        "tiled_transpose.constants",
        kernel=kernel.name,
        read_width=max(read.vector.width if read.vector else 1 for read in reads),
        write_width=ending.width,
        pack=skeleton("pack") if any(vectors) else "",
        **settings,
    )
    version = Version(
        skeleton("tiled_transpose", heading=tile_code.heading(tiling), reads=reads, ending=ending),
        f"Reads a tile along {tiling.rows[0].name} and writes it along {tiling.columns[0].name}; both coalesce.",
        grid=tile_code.grid(tiling),
        block=("$THREADS",),
        when=tile_code.condition(tiling, (), vectors),
        suffix="tiled",
        launch_bounds="$THREADS",
        preamble=constants,
    )
    return tile_code.install_named(tiling.domain, version)


REWRITE = KernelRewrite(
    name="tiled_transpose",
    title="Transpose through a tile of shared memory",
    rationale="Whichever axis a warp follows, either its loads or its stores touch a line for each element.",
    size="algorithm",
    relieves=("uncoalesced", "l1", "l2", "dram"),
    options=options,
    transform=transform,
)
