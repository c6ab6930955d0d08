"""What a build shows without being run."""

import contextlib
import functools
import re

from optiml.core.errors import UnsupportedError
from optiml.device.python_build import PythonBuild
from optiml.emulator.flow import graph_of
from optiml.emulator.pointers import unused_ends
from optiml.emulator.ptx import parse
from optiml.toolchain.build import Build, source_name
from optiml.toolchain.libraries import libraries_of
from optiml.toolchain.native import run_tool

_OUTSIDE_WORLD = re.compile(
    r"_*(f?open(at)?|freopen|fdopen|creat|opendir|tmpfile|mk\w*temp|mkdir|rmdir|unlink(at)?|remove|rename(at)?|f?truncate"
    r"|chmod|symlink|link|p?read|p?write|socket(pair)?|connect|bind|listen|accept4?|send\w*|recv\w*|getaddrinfo"
    r"|gethostby\w+|system|popen|v?fork|clone|exec\w+|posix_spawnp?|kill|ptrace|syscall|ioctl|dlm?open|dlv?sym|mmap|mprotect"
    r"|shm\w+|(secure_)?getenv|environ|pthread_create|signal|sigaction|alarm)(64)?(_2|_chk)?"
    r"|.*\bstd::(basic_([io]?fstream|filebuf)|__basic_file|filesystem|thread)\b.*"
)
_OWN = ("optiml_call", "optiml_copy_globals", "optiml_entry::")
_APPROXIMATE = re.compile(r"\b(?:tanh|sin|cos|lg2|ex2|rcp|rsqrt|sqrt|div)\.(?:approx|full)\b|\.tf32\b")


def interface_change(original: Build, candidate: Build) -> str:
    """Why the candidate cannot be linked in the original's place, or may not be run at all."""
    needed = {
        name.split("@")[0] for name, kind in candidate.symbols.items() if kind == "U" and name not in original.symbols
    }
    if reaching := sorted(filter(_OUTSIDE_WORLD.fullmatch, needed)):
        return f"it adds access to files, the network or processes (`{reaching[0]}`), so it was not run"
    if added := sorted(libraries_of(candidate).keys() - libraries_of(original).keys()):
        return f"it calls {added[0]}, which the original is not linked against"
    if candidate.entry_type != original.entry_type:
        return f"it changes the entry point's type from `{original.entry_type}` to `{candidate.entry_type}`"
    return ""


def lost_exports(original: Build, candidate: Build) -> list[str]:
    """The functions, other than kernels, that only the original has."""
    kernels, kept = {kernel.name for kernel in original.resources}, _exported(candidate, "TW")
    return [symbol for symbol in _exported(original, "T") if plain_name(symbol) not in kernels and symbol not in kept]


def has_other_symbols(built: Build, entry: str) -> bool:
    """Whether it exports anything but the entry point and the kernels that this launches."""
    kernels = names_reached(built).intersection(kernel.name for kernel in built.resources)
    others = [symbol for symbol in _exported(built, "TWDRB") if plain_name(symbol) not in kernels]
    own = [symbol for symbol in others if plain_name(symbol) == plain_name(entry)]
    return len(others) > len(own[:1])


def _exported(built: Build, kinds: str) -> list[str]:
    symbols = (symbol for symbol, kind in built.symbols.items() if kind in kinds)
    return [symbol for symbol in symbols if "__device_stub" not in symbol and not symbol.startswith(_OWN)]


def plain_name(symbol: str) -> str:
    """A demangled function's own name: `void ns::run<float>(float*)` is `run`."""
    return re.split(r"[ :]", re.split(r"[<(]", symbol)[0])[-1]


@functools.lru_cache(maxsize=8)
def host_listing(built: Build) -> str:
    """The host's machine code, with the symbols that it refers to."""
    if isinstance(built, PythonBuild):
        return ""
    return run_tool(["objdump", "-dr", "--no-show-raw-insn", built.object_file.name], built.object_file.parent)


def names_reached(built: Build) -> set[str]:
    """The plain names of the functions and kernels that the entry point's host code refers to, directly or not."""
    bodies = dict(re.findall(r"(?ms)^\w+ <(\S+)>:$(.*?)^$", f"{host_listing(built)}\n"))
    symbols = ["optiml_call"]
    for symbol in symbols:
        mentioned = re.findall(r"(?:<|: R_\w+\s+)([A-Za-z_][\w.]*)", bodies.get(symbol, ""))
        symbols += sorted(set(mentioned).difference(symbols))
    return set(map(source_name, symbols))


def device_variables(built: Build, space: str) -> set[str]:
    """The variables in `global` or `const` memory that are not initialised tables."""
    declared = re.findall(rf"(?m)^(?:\.\w+ )*\.{space} (?:\.\S+ |\d+ )+([\w$]+)(\[\d+\])?\s*(=?)", built.ptx)
    names = (symbol for symbol, is_array, has_values in declared if not (has_values and (is_array or space == "const")))
    # Cooperative groups and the C++ library declare one-byte tags of their own.
    return {source_name(name) for name in names if not re.search(r"\$|4cuda3|6thrust|^__nv|^__cuda", name)}


def has_float_atomics(built: Build) -> bool:
    return bool(re.search(r"\b(atom|red)[.\w:]*\.add[.\w:]*\.b?f(16|32|64)", built.ptx))


def has_widened_loads(built: Build) -> bool:
    """Of global memory, with elements that nothing uses."""
    with contextlib.suppress(UnsupportedError):
        for graph in map(graph_of, parse(built.ptx).functions.values()):
            code = graph.function.body.instructions
            if any(
                any(unused_ends(each, graph)) for each in code if each.opcode == "ld" and "global" in each.modifiers
            ):
                return True
    return False


def approximations(built: Build) -> set[str]:
    return {found.strip(".") for found in _APPROXIMATE.findall(built.ptx)}


def kernel_code(built: Build) -> dict[str, str]:
    """Each kernel's PTX by its symbol, without line information or the numbering of labels."""
    text = re.sub(r"(?m)^\s*\.(loc|file)\b.*\n|//.*|(?<=\$L__BB)\d+|(?<=__local_depot)\d+", "", built.ptx)
    return {name: " ".join(body.split()) for name, body in re.findall(r"(?ms)\.entry (\S+?)\((.*?)^}", text)}


def least_architecture(built: Build) -> str:
    """The oldest target that has the instructions used, where that is newer than nvcc's default."""
    newest_first = {
        "100a": r"tcgen05",
        "90a": r"wgmma|setmaxnreg",
        "90": r"cp\.async\.bulk|griddepcontrol|stmatrix|elect\.sync|barrier\.cluster",
        "80": r"cp\.async|redux\.sync|mma\.sync\S*m16n8k16|mma\S*\.(bf16|tf32)|mbarrier",
    }
    return next((arch for arch, pattern in newest_first.items() if re.search(rf"\b({pattern})", built.ptx)), "")
