"""An application as the user describes it: a folder with its commands, a list of sources, or a compilation database."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from optiml.core.application import DATABASE, Project
from optiml.core.errors import InputError
from optiml.core.options import Options
from optiml.toolchain.flags import for_compiling

ARCH = "OPTIML_ARCH"  # the variable that tells a build of our own making which card it is for
PROGRAM = "optiml-program"
DRIVER = "optiml_call_main.cu"  # the main() that a launcher which takes host memory is given
_LIBRARIES = ("cublasLt", "cublas", "curand", "cufft", "cusparse", "cusolver", "cudnn")

Commands = str | Sequence[str] | None


class _Entry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


def read_project(
    source: object, options: Options, build: str | None, run: Commands, test: str | None, kernels: Commands
) -> Project:
    runs, patterns = _texts("run", run), _texts("kernels", kernels)
    builds, tests = _texts("build", build), _texts("test", test)
    given: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise InputError("Give an application as its folder, or as a list of the paths of its sources.")
    paths = [Path(each).expanduser().resolve() for each in given]
    if missing := next((path for path in paths if not os.path.exists(path)), None):  # noqa: PTH110 - it never raises
        raise InputError(f"{str(missing)[:200]} does not exist. Give an application as its folder, or by its sources.")
    if builds or paths[0].is_dir():
        project = _with_own_build(paths, " && ".join(builds), runs, options)
    elif paths[0].name == DATABASE:
        project = _from_database(paths[0], options)
    else:
        project = _from_sources(paths, options)
    if runs and not (builds or paths[0].is_dir()):
        raise InputError("run= goes with build=. Without a build command, give the program's arguments as argv=.")
    return replace(project, test=" && ".join(tests), kernels=patterns)


def _texts(keyword: str, given: Commands) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
    if not all(isinstance(each, str) and each.strip() and "\0" not in each for each in texts):
        raise InputError(f"{keyword}={given!r} must be text, or a list of texts.")
    return texts


def _with_own_build(paths: list[Path], build: str, runs: tuple[str, ...], options: Options) -> Project:
    if len(paths) > 1 or not paths[0].is_dir():
        raise InputError("build= goes with the application's folder, in which it is run. Give that folder.")
    if not runs or not (build or any(paths[0].rglob("*.py"))):
        raise InputError(
            f"{paths[0]} is a folder, so say how it is built and run: build='make', run='./solver 4096' "
            "(--build and --run). A Python script with Triton kernels needs only run=."
        )
    if options.argv or options.flags:
        raise InputError("With build= and run=, the flags and the arguments go into those commands.")
    return Project(str(paths[0]), build, runs)


def _from_sources(paths: list[Path], options: Options) -> Project:
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    names = [str(path.relative_to(folder)) for path in paths]
    return built_by_nvcc(
        folder, names, absolute_flags(for_compiling(options.flags), Path.cwd()), _text_of(paths), options
    )


def built_by_nvcc(folder: Path, names: Sequence[str], flags: Sequence[str], text: str, options: Options) -> Project:
    """One program from the sources with these names. `text` is all that they hold."""
    homes = (Path.cwd(), (folder / names[0]).parent)
    for name in options.inputs:
        if not any((home / name).exists() for home in homes):
            raise InputError(f"`{name}`, for inputs=, is neither in the working directory nor beside the source.")
    separable = ["-rdc=true"] if sum(name.endswith(".cu") for name in names) > 1 else []
    language = [] if any(name.endswith(".cu") for name in names) else ["-x", "cu"]
    words = [*separable, *language, *flags, *(f"./{name}" for name in names), "-o", PROGRAM, *_libraries(text)]
    build, run = f"nvcc -O3 -lineinfo -arch=sm_${ARCH} {shlex.join(words)}", _run_command(options.argv, folder)
    return Project(str(folder), build, (run,), is_only_sources=True, beside=tuple(map(str, homes)))


def _from_database(path: Path, options: Options) -> Project:
    """All that it compiles is taken to be one program."""
    try:
        entries = msgspec.json.decode(path.read_bytes(), type=list[_Entry])
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a compilation database: {error}.") from None
    if not entries:
        raise InputError(f"{path} lists no source.")
    sources = [Path(each.directory, each.file).resolve() for each in entries]
    folder = Path(os.path.commonpath([path.parent, *(each.parent for each in sources)]))
    steps, objects = [], [shlex.quote(str(folder / f"{PROGRAM}-{at}.o")) for at in range(len(entries))]
    for entry, to in zip(entries, objects, strict=True):
        words = entry.arguments or shlex.split(entry.command)
        if "-o" in words:
            del words[words.index("-o") : words.index("-o") + 2]
        steps.append(f"(cd {shlex.quote(entry.directory)} && {shlex.join(words)} -o {to})")
    target = next(iter(re.findall(r"sm_\d+a?", " ".join(steps))), f"sm_${ARCH}")
    linking = shlex.join([*options.flags, "-o", PROGRAM, *_libraries(_text_of(sources))])
    build = " && ".join([*steps, f"nvcc -arch={target} {' '.join(objects)} {linking}"])
    return Project(str(folder), build, (_run_command(options.argv, folder),))


def _text_of(sources: list[Path]) -> str:
    return b"".join(path.read_bytes() for path in sources if path.is_file()).decode(errors="replace")


def _libraries(text: str) -> list[str]:
    """NVIDIA's, by the first word of the functions that are called."""
    openmp = ["-Xcompiler=-fopenmp"] if re.search(r"\bomp_\w+\s*\(", text) else []
    return [*openmp, *(f"-l{name}" for name in _LIBRARIES if re.search(rf"\b{name}[A-Z]\w*\s*\(", text))]


def _run_command(argv: Sequence[str], folder: Path) -> str:
    """The program starts beside its sources, so a path up from the caller's own folder is given whole."""

    def located(word: str) -> str:
        is_here = word.startswith("../") and os.path.exists(word) and not os.path.samefile(".", folder)  # noqa: PTH110, PTH121
        return word if word == "<" else shlex.quote(str(Path(word).resolve()) if is_here else word)

    return " ".join([f"./{PROGRAM}", *map(located, argv)])


def absolute_flags(flags: Sequence[str], folder: Path) -> list[str]:
    """With the paths to headers as they are from anywhere."""
    result, words = [], iter(flags)
    for word in words:
        found = re.fullmatch(r"(-I|--include-path|-isystem|--system-include|-include|--pre-include)=?(.*)", word)
        if found is None:
            result.append(word)
            continue
        for path in (folder / each for each in (found[2] or next(words, "")).split(",")):
            is_folder = found[1] in ("-I", "--include-path")
            whole = os.path.normpath(path) if is_folder or path.exists() else path.name
            result += [f"-I{whole}"] if is_folder else [found[1], whole]
    return result
