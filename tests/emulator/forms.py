"""The instruction forms on which the emulator is compared with a GPU, as CUDA source."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

# Each pool has four rows of operands. Its name says what they are, and ends in their width.
POOLS = (
    *("int16", "int32", "int64", "nonzero16", "nonzero32", "nonzero64", "count32", "lane32", "few32", "bit32"),
    *("half16", "brain16", "halves32", "brains32", "float32", "float64", "mild32", "mild64", "mildhalves32"),
    "mildbrains32",
)
ROUNDINGS = ("rn", "rz", "rm", "rp")
INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")
FLOATS = {"f16": "half16", "bf16": "brain16", "f32": "float32", "f64": "float64"}
PAIRS = {"f16x2": "halves32", "bf16x2": "brains32"}
_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}


@dataclass(frozen=True)
class Form:
    name: str
    code: str
    kind: str = "b64"  # of the results; all NaNs of a floating-point type count as equal
    rows: int = 1
    relative: float = 0  # the error allowed, if the form is approximate
    absolute: float = 0


def bits_of(kind: str) -> int:
    """Of the register that holds a type or a pool's operand."""
    if kind.startswith("e"):
        return 16
    return max(int(re.findall(r"\d+", kind.removesuffix("x2"))[-1]) * (2 if kind.endswith("x2") else 1), 16)


def pool_of(kind: str) -> str:
    return {**FLOATS, **PAIRS}.get(kind) or f"int{bits_of(kind)}"


def operand(pool: str, position: int) -> str:
    return f"u{bits_of(pool)}(IN({4 * POOLS.index(pool) + position % 4}))"


def asm(name: str, kind: str, *pools: str, text: str = "", rows: int = 1, around: str = "{}", **error: float) -> Form:
    """One asm statement with `rows` results of type `kind`, followed by an operand from each pool."""
    text = text or f"{name} {', '.join(f'%{at}' for at in range(len(pools) + 1))};"
    outputs = ", ".join(f'"={_CONSTRAINTS[bits_of(kind)]}"(d[{at}])' for at in range(rows))
    inputs = ", ".join(f'"{_CONSTRAINTS[bits_of(pool)]}"({operand(pool, at)})' for at, pool in enumerate(pools))
    statement = around.replace(
        "{}", f'asm volatile("{{ .reg .pred p, q; {text} }}" : {outputs} : {inputs} : "memory");'
    )
    puts = " ".join(f"PUT(d[{at}]);" for at in range(rows))
    return Form(
        f"{name} ({', '.join(pools)})", f"u{bits_of(kind)} d[{rows}] = {{}}; {statement} {puts}", kind, rows, **error
    )


def predicate(name: str, *pools: str) -> Form:
    sources = ", ".join(f"%{at + 1}" for at in range(len(pools)))
    return asm(name, "b32", *pools, text=f"{name} p, {sources}; selp.b32 %0, 1, 0, p;")


def integer_forms() -> Iterator[Form]:
    for kind in INTEGERS:
        pool, bits = pool_of(kind), bits_of(kind)
        yield from (asm(f"{op}.{kind}", kind, pool, pool) for op in ("add", "sub", "min", "max", "mul.lo", "mul.hi"))
        yield from (asm(f"{op}.{kind}", kind, pool, f"nonzero{bits}") for op in ("div", "rem"))
        yield from (asm(f"{op}.{kind}", kind, pool, pool, pool) for op in ("mad.lo", "mad.hi", "sad"))
        yield from (asm(f"{op}.{kind}", kind, pool) for op in ("abs", "neg") if kind[0] == "s")
        yield asm(f"shr.{kind}", kind, pool, "count32")
        if bits < 64:
            yield asm(f"mul.wide.{kind}", f"b{2 * bits}", pool, pool)
            yield asm(f"mad.wide.{kind}", f"b{2 * bits}", pool, pool, f"int{2 * bits}")
        if bits > 16:
            yield asm(f"bfe.{kind}", kind, pool, "count32", "count32")
            yield from (asm(f"{op}.{kind}", "b32", pool) for op in ("bfind", "bfind.shiftamt"))
    two = ["add.sat.s32", "sub.sat.s32", "min.relu.s32", "max.relu.s32", "add.s16x2", "min.u16x2", "max.relu.s16x2"]
    two += [f"mul24.{part}.{kind}" for part in ("lo", "hi") for kind in ("s32", "u32")]
    three = ["mad.hi.sat.s32", "mad24.lo.s32", "mad24.hi.u32"]
    three += [f"{op}.{a}.{b}" for op in ("dp4a", "dp2a.lo", "dp2a.hi") for a, b in product(("s32", "u32"), repeat=2)]
    three += [f"vabsdiff{n}.{kinds}" for n in (2, 4) for kinds in ("u32.u32.u32", "s32.s32.s32.sat", "u32.s32.s32.add")]
    yield from (asm(name, "b32", "int32", "int32") for name in two)
    yield from (asm(name, "b32", *["int32"] * 3) for name in three)
    for op, kind in product(("add", "sub"), ("u32", "u64")):
        text = f"{op}.cc.{kind} %0, %3, %4; {op}c.cc.{kind} %1, %5, %6; {op}c.{kind} %2, 0, 0;"
        yield asm(f"{op}c.{kind}", kind, *[pool_of(kind)] * 4, text=text, rows=3)
    text = "mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %6; addc.u32 %2, 0, 0;"
    yield asm("madc.u32", "b32", *["int32"] * 4, text=text, rows=3)


def bitwise_forms() -> Iterator[Form]:
    for bits in (16, 32, 64):
        kind, pool = f"b{bits}", f"int{bits}"
        yield from (asm(f"{op}.{kind}", kind, pool, pool) for op in ("and", "or", "xor"))
        yield from (asm(f"{op}.{kind}", kind, pool) for op in ("not", "cnot"))
        yield asm(f"shl.{kind}", kind, pool, "count32")
        if bits > 16:
            yield from (asm(f"{op}.{kind}", "b32", pool) for op in ("popc", "clz"))
            yield asm(f"brev.{kind}", kind, pool)
            yield asm(f"bfi.{kind}", kind, pool, pool, "count32", "count32")
    for mode in ("clamp", "wrap"):
        yield from (asm(f"shf.{way}.{mode}.b32", "b32", "int32", "int32", "count32") for way in "lr")
        yield asm(f"bmsk.{mode}.b32", "b32", "count32", "count32")
        yield from (asm(f"szext.{mode}.{kind}", "b32", "int32", "count32") for kind in ("s32", "u32"))
    for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"):
        yield asm(f"prmt.b32{mode}", "b32", *["int32"] * 3)
    for table in (0, 0x1B, 0x96, 0xEA):
        yield asm(f"lop3 {table}", "b32", *["int32"] * 3, text=f"lop3.b32 %0, %1, %2, %3, {table};")
    yield asm("fns.b32", "b32", "int32", "lane32", "few32")
    yield asm("mov pack", "b64", *["int16"] * 4, text="mov.b64 %0, {%1, %2, %3, %4};")
    yield asm("mov unpack", "b32", "int64", text="mov.b64 {%0, %1}, %2;", rows=2)


def floating_forms() -> Iterator[Form]:
    arities = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3, "rcp": 1, "sqrt": 1}
    for (op, arity), rounding, kind in product(arities.items(), ROUNDINGS, ("f32", "f64")):
        if kind == "f32" or rounding in ("rn", "rm"):
            yield asm(f"{op}.{rounding}.{kind}", kind, *[FLOATS[kind]] * arity)
    for op, arity in arities.items():
        yield asm(f"{op}.rn.ftz.f32", "f32", *["float32"] * arity)
    yield from (asm(f"{op}.rn.sat.f32", "f32", *["float32"] * arities[op]) for op in ("add", "fma"))
    for kind, pool in (FLOATS | PAIRS).items():
        yield from (asm(f"{op}.{kind}", kind, pool) for op in ("abs", "neg"))
        yield from (
            asm(f"{op}.{kind}", kind, pool, pool) for op in ("min", "max", "max.NaN")[: 2 if kind == "f64" else 3]
        )
        if kind in ("f32", "f64"):
            yield asm(f"copysign.{kind}", kind, pool, pool)
            classes = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
            yield from (predicate(f"testp.{name}.{kind}", pool) for name in classes)
            continue
        yield from (asm(f"{op}.rn.{kind}", kind, pool, pool) for op in ("add", "sub", "mul"))
        modes = ("", ".relu", ".sat", ".ftz") if kind.startswith("f") else ("", ".relu")
        yield from (asm(f"fma.rn{mode}.{kind}", kind, pool, pool, pool) for mode in modes)
        brain = kind.startswith("bf")
        yield asm(
            f"ex2.approx{'.ftz' * brain}.{kind}", kind, pool, relative=2**-7 if brain else 2**-9.9, absolute=2**-24
        )
        yield asm(f"tanh.approx.{kind}", kind, pool, absolute=2**-8 if brain else 2**-10.9)
    yield asm("min.ftz.f32", "f32", "float32", "float32")
    yield from (
        asm(f"{op}.xorsign.abs.{kind}", kind, *[pool_of(kind)] * 2)
        for op in ("min", "max")
        for kind in ("f32", "f16x2")
    )
    for flushes, pool in product(("", ".ftz"), ("float32", "mild32")):
        for op in ("rcp.approx", "sqrt.approx", "rsqrt.approx", "ex2.approx"):
            yield asm(f"{op}{flushes}.f32", "f32", pool, relative=2**-22, absolute=2**-148)
        yield asm(f"lg2.approx{flushes}.f32", "f32", pool, relative=2**-22, absolute=2**-22)
        for op in ("div.approx", "div.full"):
            yield asm(f"{op}{flushes}.f32", "f32", pool, pool, relative=2**-22, absolute=2**-148)
    yield from (asm(f"{op}.approx.f32", "f32", "mild32", absolute=2**-20.5) for op in ("sin", "cos"))
    yield from (asm("tanh.approx.f32", "f32", pool, relative=2**-11) for pool in ("float32", "mild32"))
    yield from (asm(f"{op}.approx.ftz.f64", "f64", "mild64", relative=2**-19) for op in ("rcp", "rsqrt"))
    yield asm("rsqrt.approx.f64", "f64", "mild64", relative=2**-51)


def comparison_forms() -> Iterator[Form]:
    ordered = ("eq", "ne", "lt", "le", "gt", "ge")
    unordered = (*ordered, *(f"{test}u" for test in ordered), "num", "nan")
    for kind in (*INTEGERS, *FLOATS):
        tests = unordered if kind in FLOATS else ordered + ("lo", "ls", "hi", "hs") * (kind == "u32")
        yield from (predicate(f"setp.{test}.{kind}", *[pool_of(kind)] * 2) for test in tests)
    yield predicate("setp.eq.ftz.f32", "float32", "float32")
    both = "selp.b32 %0, 1, 0, p; selp.b32 %1, 1, 0, q;"
    for join in ("and", "or", "xor"):
        text = f"setp.ne.b32 q, %4, 0; setp.lt.{join}.s32 p|q, %2, %3, !q; {both}"
        yield asm(f"setp.{join}", "b32", "int32", "int32", "bit32", text=text, rows=2)
    for kind, pool in PAIRS.items():
        yield asm(f"setp.lt.{kind}", "b32", pool, pool, text=f"setp.lt.{kind} p|q, %2, %3; {both}", rows=2)
        yield from (asm(f"set.geu.{result}.{kind}", "b32", pool, pool) for result in (kind, "u32"))
    for result, kind in (("u32", "s32"), ("f32", "f32"), ("s32", "f64"), ("f16", "f16"), ("u32", "f16")):
        yield asm(f"set.lt.{result}.{kind}", result, *[pool_of(kind)] * 2)
    yield from (asm(f"slct.b32.{kind}", "b32", "int32", "int32", pool_of(kind)) for kind in ("s32", "f32"))


def conversion_forms() -> Iterator[Form]:
    integers = ("s8", "u8", *INTEGERS)
    for target, source in product(integers, ("s8", "u16", "s32", "u64")):
        yield asm(f"cvt.{target}.{source}", target, pool_of(source))
    for name in ("s8.s32", "u8.s32", "u16.s32", "s16.u32", "u32.s32", "s32.u32", "s32.s64", "u32.s64"):
        yield asm(f"cvt.sat.{name}", name.split(".")[0], pool_of(name.split(".")[1]))
    for kind, pool in FLOATS.items():
        for integer in INTEGERS + ("s8", "u8") * (kind in ("f16", "f32")):
            yield asm(f"cvt.rzi.{integer}.{kind}", integer, pool)
            yield asm(f"cvt.rn.{kind}.{integer}", kind, pool_of(integer))
        for rounding in ROUNDINGS:
            yield asm(f"cvt.{rounding}i.{kind}.{kind}", kind, pool)
            if rounding != "rz":
                yield asm(f"cvt.{rounding}i.s32.{kind}", "s32", pool)
            if rounding != "rn":
                yield asm(f"cvt.{rounding}.{kind}.s64", kind, "int64")
    for target, source in (("f32", "f64"), ("f16", "f64"), ("bf16", "f64"), ("f16", "f32"), ("bf16", "f32")):
        yield from (asm(f"cvt.{rounding}.{target}.{source}", target, FLOATS[source]) for rounding in ROUNDINGS)
        yield asm(f"cvt.{source}.{target}", source, FLOATS[target])
    yield from (asm(f"cvt.{mode}.f32.f32", "f32", "float32") for mode in ("sat", "ftz", "rmi.ftz"))
    yield from (asm(f"cvt.{rounding}.tf32.f32", "f32", "float32") for rounding in ("rna", "rn", "rz"))
    yield from (asm("cvt.rn.f16.bf16", "f16", "brain16"), asm("cvt.rn.bf16.f16", "bf16", "half16"))
    for kind, mode in product(PAIRS, ("rn", "rz", "rn.relu", "rn.satfinite")):
        yield asm(f"cvt.{mode}.{kind}.f32", kind, "float32", "float32")
    for kind in ("e4m3x2", "e5m2x2"):
        yield asm(f"cvt.rn.satfinite.{kind}.f32", kind, "float32", "float32")
        yield asm(f"cvt.rn.satfinite.{kind}.f16x2", kind, "halves32")
        yield asm(f"cvt.rn.f16x2.{kind}", "f16x2", "int16")


def warp_forms() -> Iterator[Form]:
    for mode, width in product(("up", "down", "bfly", "idx"), (32, 8)):
        control = (32 - width) << 8 | (0 if mode == "up" else 31)
        text = f"shfl.sync.{mode}.b32 %0|p, %2, %3, {control}, -1; selp.b32 %1, 1, 0, p;"
        yield asm(f"shfl.{mode} {width}", "b32", "count32", "count32", text=text, rows=2)
    for members, around in ((0xFFFFFFFF, "{}"), (0x00FF0F01, "if (0x00FF0F01 >> threadIdx.x % 32 & 1) {}")):
        for mode in ("all", "any", "uni"):
            text = f"setp.ne.b32 q, %1, 0; vote.sync.{mode}.pred p, !q, {members}; selp.b32 %0, 1, 0, p;"
            yield asm(f"vote.{mode} {members:x}", "b32", "bit32", text=text, around=around)
        text = f"setp.ne.b32 q, %1, 0; vote.sync.ballot.b32 %0, q, {members};"
        yield asm(f"vote.ballot {members:x}", "b32", "bit32", text=text, around=around)
        for kind, pool in (("b32", "few32"), ("b64", "int64")):
            yield asm(
                f"match.any {members:x}", "b32", pool, text=f"match.any.sync.{kind} %0, %1, {members};", around=around
            )
        text = f"match.all.sync.b32 %0|p, %2, {members}; selp.b32 %1, 1, 0, p;"
        yield asm(f"match.all {members:x}", "b32", "bit32", text=text, rows=2, around=around)
        for op in ("add.s32", "min.s32", "max.s32", "min.u32", "max.u32", "and.b32", "or.b32", "xor.b32"):
            yield asm(
                f"redux.{op} {members:x}", "b32", "int32", text=f"redux.sync.{op} %0, %1, {members};", around=around
            )
        text = f"elect.sync %0|p, {members}; selp.b32 %1, 1, 0, p;"
        yield asm(f"elect {members:x}", "b32", text=text, rows=2, around=around)
    for name in ("laneid", *(f"lanemask_{test}" for test in ("eq", "lt", "le", "gt", "ge"))):
        yield asm(name, "b32", text=f"mov.u32 %0, %%{name};")
    for name in ("count", "and", "or"):
        yield Form(
            f"__syncthreads_{name}",
            f"PUT(__syncthreads_{name}({operand('bit32', 0)}) {'' if name == 'count' else '!= 0'});",
        )


def memory_forms() -> Iterator[Form]:
    names = [f"{op}.b{bits}" for op in ("and", "or", "xor", "exch", "cas") for bits in (32, 64)]
    names += [f"{op}.{kind}" for op in ("min", "max") for kind in INTEGERS[2:]]
    names += ["add.u32", "add.u64", "inc.u32", "dec.u32", "cas.b16", "add.f32", "add.f64"]
    names += [f"add.noftz.{kind}" for kind in ("f16", "bf16", *PAIRS)]
    for name, cell in [*product(names, ["cells"]), ("add.f32", "tile"), ("max.s32", "tile")]:
        kind = name.split(".")[-1]
        pool, constraint = pool_of(kind), _CONSTRAINTS[bits_of(kind)]
        code = f"auto* cell = reinterpret_cast<u{bits_of(kind)}*>({cell} + threadIdx.x); "
        code += f"auto old = *cell = {operand(pool, 0)};"
        code += (
            f'asm volatile("atom.{name} %0, [%1], %2{", %3" * ("cas" in name)};" : "={constraint}"(old) : "l"(cell), '
        )
        code += (
            f'"{constraint}"({operand(pool, 1)}), "{constraint}"({operand(pool, 2)}) : "memory"); PUT(old); PUT(*cell);'
        )
        yield Form(f"atom.{name} {cell}", code, kind, rows=2)
    for kind in ("s8", "u8", "s16", "u16", "s32"):
        load = f'asm volatile("ld.global.{kind} %0, [%1];" : "=l"(d) : "l"(&IN({4 * POOLS.index("int64")})));'
        yield Form(f"ld.{kind}", f"u64 d; {load} PUT(d);")
    for nbytes in (4, 8, 16):
        copy = f'"cp.async.ca.shared.global [%0], [%1], {nbytes}, %2; cp.async.wait_all;"'
        operands = (
            f'"r"(shared_address(tile + 2 * threadIdx.x)), "l"(in + 2 * threadIdx.x), "r"(threadIdx.x % {nbytes + 1})'
        )
        puts = "PUT(tile[2 * threadIdx.x]); PUT(tile[2 * threadIdx.x + 1]);"
        yield Form(
            f"cp.async {nbytes}", f'number_tile(); asm volatile({copy} :: {operands} : "memory"); {puts}', rows=2
        )


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{at}" for at in range(first, first + count)) + "}"


def matrix_forms() -> Iterator[Form]:
    row = '"r"(shared_address(tile + 2 * (threadIdx.x ^ 5)))'
    for count, trans in product((1, 2, 4), ("", ".trans")):
        suffix = f"sync.aligned.m8n8.x{count}{trans}.shared.b16"
        outputs = ", ".join(f'"=r"(d[{at}])' for at in range(count))
        load = f'asm volatile("ldmatrix.{suffix} {_registers(0, count)}, [%{count}];" : {outputs} : {row} : "memory");'
        yield Form(
            f"ldmatrix.{suffix}", f"u32 d[4] = {{}}; number_tile(); {load} PUT(d[0] + 3 * d[1] + 5 * d[2] + 7 * d[3]);"
        )
        inputs = ", ".join(f'"r"(threadIdx.x * 0x20002 + {0x10000 + 0x2000200 * at})' for at in range(count))
        store = f'asm volatile("stmatrix.{suffix} [%0], {_registers(1, count)};" :: {row}, {inputs} : "memory");'
        yield Form(f"stmatrix.{suffix}", f"number_tile(); {store} __syncthreads(); PUT(tile[threadIdx.x]);")
    yield asm("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "int32")
    halves, brains = "mildhalves32", "mildbrains32"
    for shape, kinds, pool, (a, b, c), error in (
        *((f"m16n8k{k}", "f32.f16.f16.f32", halves, (k // 4, k // 8, 4), 2**-12) for k in (8, 16)),
        *((f"m16n8k{k}", "f16.f16.f16.f16", halves, (k // 4, k // 8, 2), 0.5) for k in (8, 16)),
        *((f"m16n8k{k}", "f32.bf16.bf16.f32", brains, (k // 4, k // 8, 4), 2**-12) for k in (8, 16)),
        *((f"m16n8k{k}", "f32.tf32.tf32.f32", "mild32", (k // 2, k // 4, 4), 2**-12) for k in (4, 8)),
        ("m8n8k4", "f64.f64.f64.f64", "mild64", (1, 1, 2), 2**-42),
        ("m8n8k16", "s32.s8.s8.s32", "int32", (1, 1, 2), 0),
        ("m16n8k16", "s32.u8.s8.s32", "int32", (2, 1, 4), 0),
        ("m16n8k32", "s32.s8.u8.s32", "int32", (4, 2, 4), 0),
        ("m16n8k32", "satfinite.s32.s8.s8.s32", "int32", (4, 2, 4), 0),
    ):
        name, result = f"mma.sync.aligned.{shape}.row.col.{kinds}", kinds.split(".")[-1]
        text = f"{name} {_registers(0, c)}, {_registers(c, a)}, {_registers(c + a, b)}, {_registers(c + a + b, c)};"
        pools = [pool] * (a + b) + ["mild32" if result == "f32" else pool] * c
        yield asm(name, "f16x2" if result == "f16" else result, *pools, text=text, rows=c, absolute=error)


def wmma_forms() -> Iterator[Form]:
    shapes = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
    inputs = [(shape, "half", "half", total) for shape in shapes for total in ("float", "half")]
    inputs += [(shape, "__nv_bfloat16", "__nv_bfloat16", "float") for shape in shapes]
    inputs += [(shape, "signed char", "signed char", "int") for shape in shapes]
    inputs += [((16, 16, 8), "wmma::precision::tf32", "float", "float"), ((8, 8, 4), "double", "double", "double")]
    for (m, n, k), kind, stored, total in inputs:
        shape = f"{m}, {n}, {k}"
        for major in ("row", "col"):
            for matrix, rows, columns in (("a", m, k), ("b", k, n)) if total != "half" else ():
                fragment = f"wmma::fragment<wmma::matrix_{matrix}, {shape}, {kind}, wmma::{major}_major>"
                pitch = max(columns if major == "row" else rows, 16 if "char" in kind else 0)
                yield Form(fragment, f"fragment_layout<{fragment}, {stored}>(out, {pitch});", rows=2)
            layouts = f"wmma::{major}_major, wmma::{major}_major"
            yield Form(
                f"wmma {shape} {kind} {total} {major}",
                f"wmma_product<{shape}, {kind}, {stored}, {total}, {layouts}>(out);",
            )
        if "bfloat" not in kind:
            fragment = f"wmma::fragment<wmma::accumulator, {shape}, {total}>"
            yield Form(fragment, f"fragment_layout<{fragment}, {total}>(out, {n}, wmma::mem_row_major);", rows=2)


def wgmma_forms() -> Iterator[Form]:
    """On small integers, which every type holds exactly. Each form is the sum of a lane's results, with weights."""

    def product_of(
        kinds: str, n: int, options: str, descriptors: list[tuple[int, int, int]], a: str = ""
    ) -> Iterator[Form]:
        result, kind = kinds.split(".")[:2]
        element = {"f16": "half", "bf16": "__nv_bfloat16", "tf32": "float", "s8": "signed char"}.get(
            kind, f"__nv_fp8_{kind}"
        )
        count, k = n // (4 if result == "f16" else 2), {"f16": 16, "bf16": 16, "tf32": 8}.get(kind, 32)
        name = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{kinds}"
        left = _registers(count + 2, 4) if a else f"%{count}"
        text = f"wgmma.fence.sync.aligned; {name} {_registers(0, count)}, {left}, %{count + 1}, {options}; "
        text += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        outputs = ", ".join(f'"+r"(d[{at}])' for at in range(count))
        inputs = '"l"(describe(0, mode)), "l"(describe(1, mode))' + "".join(
            f', "r"(WORD({at}))' for at in range(4) if a
        )
        one = {"f32": 0x3F800000, "f16": 0x3C003C00, "s32": 1}[result]
        modes = ", ".join(f"{{{', '.join(map(str, each))}}}" for each in descriptors)
        code = f"fill_for_engines<{element}>(); const Mode modes[] = {{{modes}}}; "
        code += f'_Pragma("unroll 1") for (Mode mode : modes) {{ u32 d[{count}]; for (u32& each : d) each = {one}; '
        code += f'asm volatile("{text}" : {outputs} : {inputs} : "memory"); '
        yield Form(f"{name} {a}{options} {descriptors}", code + "PUT(digest(d)); }", rows=len(descriptors))

    # The swizzle, the bytes by which the start is moved, and the descriptor's base offset.
    swizzles = [(swizzle, 0, 0) for swizzle in range(4)]
    moved = [(1, 32, 0), (1, 128, 0), (1, 384, 3), (2, 32, 0), (2, 128, 1), (3, 128, 1)]
    yield from product_of("f32.f16.f16", 16, "1, 1, 1, 0, 0", swizzles)
    yield from product_of("f32.f16.f16", 8, "1, 1, 1, 0, 0", moved)
    yield from product_of("f32.f16.f16", 128, "0, -1, 1, 1, 1", swizzles)
    yield from product_of("f32.f16.f16", 16, "1, 1, -1, 1", swizzles[1:2], a="registers ")
    yield from product_of("f16.f16.f16", 16, "1, 1, 1, 1, 0", swizzles[1:2])
    yield from product_of("f32.bf16.bf16", 16, "1, -1, -1, 0, 1", swizzles[2:3])
    for kinds, options in (("f32.tf32.tf32", "1, 1, 1"), ("f32.e4m3.e4m3", "1, 1, 1"), ("s32.s8.u8", "1")):
        for a in ("", "registers "):
            yield from product_of(kinds, 16, options, swizzles[:2], a)
    text = "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {%0, %1, %2, %3}, %4, %5, "
    text += "1, 1, 1; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    operands = '"+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(describe(0, {})), "l"(describe(1, {})) : "memory"'
    code = "fill_for_engines<__nv_fp8_e4m3>(); float d[4] = {1200.1f + threadIdx.x}; "
    code += f'asm volatile("{text}" : {operands}); PUT(__float_as_uint(d[0]));'
    yield Form("the bits that a sum of fp8 products keeps", code, "f32")
    for kind in ("e4m3", "e5m2"):
        registers = ", ".join(_registers(*each) for each in ((0, 4), (4, 4), (8, 2), (0, 4)))
        text = f"mma.sync.aligned.m16n8k32.row.col.f32.{kind}.{kind}.f32 {registers};"
        outputs = ", ".join(f'"+r"(d[{at}])' for at in range(4))
        inputs = ", ".join(f'"r"(WORD({at}))' for at in range(6))
        code = f'fill_for_engines<__nv_fp8_{kind}>(); u32 d[4] = {{}}; asm volatile("{text}" : {outputs} : {inputs});'
        yield Form(f"mma {kind}", f"{code} PUT(digest(d));")


def copy_forms() -> Iterator[Form]:
    """The maps are in instructions.cuh. Loads give a digest of shared memory, and stores one of the tensor."""
    boxes = [(0, (8, 3)), (0, (-8, -2)), (1, (16, 1)), (2, (32, 20)), (3, (64, -1)), (4, (8, 2, 1)), (5, (24, 5))]
    boxes += [(6, (0, 1)), (7, (8,)), (8, (0, 1, 1, 0, 1)), (9, (24, 5))]
    for action, skew in (("load", 0), ("load", 384), ("store", 0), ("add", 0)):
        for number, corner in boxes[2:5] if skew else boxes if action != "add" else boxes[:1]:
            if action != "load" and min(corner) < 0:
                continue
            tensor, shape = f"[%2, {_registers(3, len(corner))}]", f"async.bulk.tensor.{len(corner)}d"
            text = {
                "load": f"cp.{shape}.shared::cluster.global.mbarrier::complete_tx::bytes [%0], {tensor}, [%1];",
                "store": f"cp.{shape}.global.shared::cta.bulk_group {tensor}, [%0];",
                "add": f"cp.reduce.{shape}.global.shared::cta.add.bulk_group {tensor}, [%0];",
            }[action]
            operands = f'"r"(shared_address(tile) + {skew}), "r"(shared_address(&landed)), "l"(maps + {number})'
            operands += "".join(f', "r"({each})' for each in corner)
            copy = f'[] {{ asm volatile("{text}" :: {operands} : "memory"); }}'
            code = f"PUT(bulk_load(box_bytes[{number}], {copy}));" if action == "load" else f"PUT(bulk_store({copy}));"
            yield Form(f"{action} box {number} at {corner} + {skew}", code)


# One kernel each. Those that could stop the GPU with a bad address come last.
FAMILIES = {
    family.__name__: list(family())
    for family in (
        integer_forms,
        bitwise_forms,
        floating_forms,
        comparison_forms,
        conversion_forms,
        warp_forms,
        memory_forms,
        matrix_forms,
        wmma_forms,
        wgmma_forms,
        copy_forms,
    )
}


def source() -> str:
    """Defines `void record(const u64* in, u64* out, int* kernels_finished)`."""
    lines = [(Path(__file__).parent / "kernels" / "instructions.cuh").read_text()]
    first_rows = [0]
    for name, forms in FAMILIES.items():
        lines += [f"KERNEL({name}) {{", *(f"    {{ {form.code} }}" for form in forms), "}"]
        first_rows.append(first_rows[-1] + sum(form.rows for form in forms))
    return "\n".join(
        [
            *lines,
            'extern "C" void record(const u64* in, u64* out, int* finished) {',
            f"    const Kernel kernels[] = {{{', '.join(FAMILIES)}}};",
            f"    const int first_rows[] = {{{', '.join(map(str, first_rows))}}};",
            "    describe_tensors();",
            f"    *finished = run_kernels(kernels, first_rows, {len(FAMILIES)}, in, {4 * len(POOLS)}, out);",
            "}\n",
        ]
    )


def row_names() -> list[str]:
    return [f"{form.name} #{row}" for forms in FAMILIES.values() for form in forms for row in range(form.rows)]
