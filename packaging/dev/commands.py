"""usage: ./dev COMMAND [ARGUMENT...]

Each command first brings what it needs of the environment and the build up to date, in .dev/.

  demo                           build a plugin, drop it in a directory and call it
  shell                          open a shell that has opdock and NumPy, and install no engine
  build [TARGET...]              build everything, or the given CMake targets
  test [PYTEST_ARGUMENT...]      run ctest and pytest; with arguments, only pytest
  test --sanitize asan|tsan [FOLDER] [CTEST_ARGUMENT...]
                                 run ctest, or its tests in a folder, on a build with sanitizers
  test --wheel [PYTEST_ARGUMENT...]
                                 try the wheel on two Pythons, beside PyPI's newest engines
  fuzz [PARSER...] [-OPTION...]  run the libFuzzer targets of tests/fuzz, for 5 minutes each
  lint [--fix] [PATH...]         run clang-format, clang-tidy, ruff and mypy
  bench [NAME [ARGUMENT...]]     run tests/benchmarks/NAME.py, or every benchmark
  package                        write a binary archive and a wheel to .dev/packages
  docs                           build the manual's site in .dev/site
  docs --generate                write the pages of docs/reference that come from the source
  exec COMMAND...                run a command with the built opdock on its paths
"""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from dev import docs_site, environment, linters, peers
from dev.build_tree import BuildTree
from dev.checkout import ROOT, STATE
from dev.process import DevError, become, run_step, say

# These benchmarks have no peer, or one that is linked with the PyTorch or MPI in .dev/env.
_WITHOUT_PYPI_PEERS = {"calls", "collectives", "plugin_build", "pytorch", "scaling", "startup"}


def demo(arguments: list[str]) -> None:
    environment.update("build")
    tree = BuildTree()
    tree.build("opdock_cli", "standard")  # the cpu plugin would double the time
    become(["python", ROOT / "samples/demo.py", *arguments], tree.variables())


def shell(arguments: list[str]) -> None:
    environment.update("build")
    tree = BuildTree()
    programs = ["opdock_cli", "opdock_gen", "opdock_check", "opdock_python"]
    tree.build(*programs, "standard", "cpu", "collective", "compat")
    become(["bash", *arguments], tree.variables())


def build(arguments: list[str]) -> None:
    environment.update("build")
    BuildTree().build(*arguments)


def test(arguments: list[str]) -> None:
    if arguments[:1] == ["--sanitize"]:
        if arguments[1:2] not in (["asan"], ["tsan"]):
            raise DevError("--sanitize takes asan or tsan")
        _test_sanitized(arguments[1], arguments[2:])
        return
    tree = _ready_tree()
    if arguments[:1] == ["--wheel"]:
        package([])
        arguments = ["-sv", str(ROOT / "tests/packaging/newest_engines.py"), *arguments[1:]]
    if arguments:
        become(["pytest", *arguments], tree.variables())
    # A file's tests stay in one process, since they share fixtures that are slow to make.
    workers = str(min(len(os.sched_getaffinity(0)), 8))
    results = {
        "ctest": _ctest(tree, ["--parallel", workers]),
        "pytest": _succeeds(tree, "pytest", "-n", workers, "--dist", "loadfile", "tests"),
    }
    _require_success([name for name, passed in results.items() if not passed])


def _test_sanitized(preset: str, arguments: list[str]) -> None:
    if arguments and (ROOT / arguments[0] / "CMakeLists.txt").exists():
        folder = os.path.normpath(arguments[0])
        tree = _ready_tree(preset, f"{folder}/all")
        arguments = ["--test-dir", str(tree.directory / folder), *arguments[1:]]
    else:
        tree = _ready_tree(preset, "cpp_tests")
    _require_success([] if _ctest(tree, arguments) else ["ctest"])


def fuzz(arguments: list[str]) -> None:
    corpus = ROOT / "tests/fuzz/corpus"
    known = sorted(folder.name for folder in corpus.iterdir())
    options = [word for word in arguments if word.startswith("-")]
    parsers = [word for word in arguments if word not in options] or known
    if unknown := [parser for parser in parsers if parser not in known]:
        raise DevError(f"no fuzzer {unknown[0]}; there are: {', '.join(known)}")
    tree = _ready_tree("fuzz", *(f"fuzz_{parser}" for parser in parsers))

    def survives(parser: str) -> bool:
        grown = STATE / "fuzz" / parser
        grown.mkdir(parents=True, exist_ok=True)
        defaults = [
            *("-max_total_time=300", "-timeout=10"),
            *("-verbosity=0", "-print_funcs=0", "-print_final_stats=1"),
            *(f"-dict={corpus.with_name('tokens.dict')}", f"-artifact_prefix={grown}-"),
        ]
        program = tree.directory / f"tests/fuzz/fuzz_{parser}"
        return _succeeds(tree, program, *defaults, *options, grown, corpus / parser)

    _require_success([parser for parser in parsers if not survives(parser)])


def lint(arguments: list[str]) -> None:
    files = linters.select([Path(word) for word in arguments if word != "--fix"] or [ROOT])
    environment.update("build", "package", "test")
    _require_success(linters.run(files, fix="--fix" in arguments))


def bench(arguments: list[str]) -> None:
    scripts = {path.stem: path for path in sorted(ROOT.glob("tests/benchmarks/[a-z]*.py"))}
    if arguments and arguments[0] not in scripts:
        raise DevError(f"no benchmark {arguments[0]}; there are: {', '.join(scripts) or 'none'}")
    tree = _ready_tree()
    tree.build("benchmarks")
    # Such settings can hold a peer's OpenBLAS to the kernels of an older processor.
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]

    def command(name: str) -> list[str | Path]:
        return ["python" if name in _WITHOUT_PYPI_PEERS else peers.update(), scripts[name]]

    if arguments:
        become([*command(arguments[0]), *arguments[1:]], tree.variables())
    _require_success([name for name in scripts if not _succeeds(tree, *command(name))])


def package(arguments: list[str]) -> None:
    if arguments:
        raise DevError("package takes no arguments")
    environment.update("build", "package")
    tree = BuildTree()
    tree.build()
    folder = STATE / "packages"
    shutil.rmtree(folder, ignore_errors=True)
    archive: list[str | Path] = ["cpack", "--config", tree.directory / "CPackConfig.cmake"]
    archive += ["-B", folder, f"-DCPACK_PRE_BUILD_SCRIPTS={ROOT}/packaging/cmake/bundle.cmake"]
    run_step(archive, environment.variables())
    shutil.rmtree(folder / "_CPack_Packages")
    options = ["--no-deps", "--no-build-isolation", f"--wheel-dir={folder}"]
    options.append("--config-settings=use-checkouts-build=true")
    run_step(["python", "-m", "pip", "wheel", *options, ROOT], environment.variables())
    say(f"the archive and the wheel are in {folder}")


def docs(arguments: list[str]) -> None:
    if arguments == ["--generate"]:
        variables = _ready_tree().variables()
        os.chdir(ROOT / "packaging")
        become(["python", "-B", "-m", "manual.generate"], variables)
    if arguments:
        raise DevError("docs takes only --generate")
    docs_site.build()


def execute(arguments: list[str]) -> None:
    if not arguments:
        raise DevError("exec takes a command, as in: ./dev exec opdock list")
    become(arguments, _ready_tree().variables())


_COMMANDS = {
    "demo": demo,
    "shell": shell,
    "build": build,
    "test": test,
    "fuzz": fuzz,
    "lint": lint,
    "bench": bench,
    "package": package,
    "docs": docs,
    "exec": execute,
}


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(__doc__, end="")
        return 0
    if arguments[0] not in _COMMANDS:
        say(f"no command {arguments[0]}; there are: {', '.join(_COMMANDS)}")
        return 2
    try:
        _COMMANDS[arguments[0]](arguments[1:])
    except DevError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _ready_tree(preset: str = "release", *targets: str) -> BuildTree:
    environment.update("build", "package", "test")
    tree = BuildTree(preset)
    tree.build(*targets)
    return tree


def _succeeds(tree: BuildTree, *command: str | Path) -> bool:
    return subprocess.call(command, cwd=ROOT, env=tree.variables()) == 0


def _ctest(tree: BuildTree, arguments: list[str]) -> bool:
    return _succeeds(tree, "ctest", "--preset", tree.preset, *arguments)


def _require_success(failed: list[str]) -> None:
    if failed:
        raise DevError(f"failed: {', '.join(failed)}")
