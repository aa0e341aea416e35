"""libopdock_torch.so, in a C++ program and in processes that have not imported opdock.torch."""

import os
import shutil
import subprocess

import pytest
import torch


@pytest.fixture(scope="module")
def plugins(here, stage, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    shutil.copy(here / "torch_test_ops.so", folder)
    shutil.copy(stage.parent / "tests/hosts/python/python_test_ops.so", folder)
    for name in ("rms_norm", "tour"):
        shutil.copy(stage.parent / f"tests/samples/sample_{name}.so", folder)
    return folder


@pytest.fixture
def with_library(run_script, stage, plugins):
    """Runs a script in which LIBRARY is the library's path."""

    def run(script, *arguments, **variables):
        start = f"""
        import ctypes, sys, torch, pytest
        LIBRARY, ops = {str(stage / "lib/libopdock_torch.so")!r}, torch.ops"""
        environment = {**os.environ, "OPDOCK_PLUGIN_PATH": str(plugins), **variables}
        return run_script(start + script, *arguments, env=environment)

    return run


class Model(torch.nn.Module):
    def forward(self, x, w):
        ops = torch.ops
        left, right = ops.opdock.split(x, [2, -1], 1)
        joined = ops.opdock.concat([right, left], 1)
        ops.opdock.relu_(joined)
        noisy = x.clone()
        ops.extra.noise_(noisy, 1)
        halves = torch.full_like(w, 8, dtype=torch.int64)
        ops.opdock.divide_(halves, (w != 0) * 2)
        scalars = {"scalar": 7, "scalars": [0.5, 2.5], "dtype": torch.bfloat16, "place": x.device}
        return (
            ops.sample.rms_norm(x, w, 0.25),
            joined,
            ops.opdock.layer_norm(x, None, w, 1e-5, 1),
            ops.opdock.scale(ops.opdock.sum(x), 0.5),
            ops.opdock.reshape(ops.opdock.einsum([x, w], "ij,j->ji"), [-1]),
            ops.opdock.nonzero(x > 0),
            ops.extra.seeded(x, x.shape[0], [1]),
            ops.opdock.cast(x, torch.float16),
            noisy,
            ops.extra.noise(x, 2),
            halves,
            ops.extra.echo(False, 4, 0.5, "word", [], [2.0], [True], ["a", "b"], **scalars),
        )


def test_a_cpp_program_runs_an_aot_inductor_package(ops, plugins, root, stage, tmp_path):
    build, package = tmp_path / "build", tmp_path / "model.pt2"
    configure = [
        *("cmake", "-S", root / "samples/libtorch", "-B", build, "-G", "Ninja"),
        f"-DCMAKE_PREFIX_PATH={stage};{torch.utils.cmake_prefix_path}",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed",
    ]
    subprocess.run(configure, check=True)
    subprocess.run(["cmake", "--build", build], check=True)

    shapes = [{0: torch.export.Dim("batch")}, None]
    program = torch.export.export(
        Model(), (torch.randn(3, 6), torch.randn(6)), None, dynamic_shapes=shapes
    )
    options = {"aot_inductor.compile_wrapper_opt_level": "O0", "cpp.vec_isa_ok": False}
    torch._inductor.aoti_compile_and_package(
        program, package_path=str(package), inductor_configs=options
    )

    x, w = torch.randn(5, 6), torch.randn(6)
    torch.save([x, w], tmp_path / "inputs.pt")

    def run(**variables):
        command = [build / "run_package", package, "inputs.pt", "outputs.pt"]
        environment = {"HOME": str(tmp_path), **variables}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    result = run(OPDOCK_PLUGIN_PATH=str(plugins), LD_DEBUG="files", LD_DEBUG_OUTPUT="loaded")
    assert (result.returncode, result.stderr) == (0, "")
    logs = "".join(log.read_text() for log in tmp_path.glob("loaded.*"))
    loaded = [line.split()[-1] for line in logs.splitlines() if "calling init:" in line]
    names = [os.path.basename(path) for path in loaded]
    assert {"libopdock_torch.so", "libtorch_cpu.so"} <= set(names)
    assert [name for name in names if name.startswith(("libpython", "libtorch_python"))] == []

    *numbers, echo = torch.load(tmp_path / "outputs.pt")
    expected = [
        torch.nn.functional.rms_norm(x, [6], w, 0.25),
        x.roll(-2, 1).relu(),
        torch.nn.functional.layer_norm(x, [6], None, w),
        x.sum() / 2,
        (x * w).T.flatten(),
        (x > 0).nonzero(),
        x * 6,
        x.half(),
        x * 2,
        x * 3,
        torch.full([6], 4),
    ]
    torch.testing.assert_close(numbers, expected)
    assert bytes(echo.tolist()) == b"0|4|0.5|word|[]|2,T,a,b,0.5+0i,2.5+0i,|7|bfloat16|cpu"

    ops.extra.take_log()
    package_in_python = torch._inductor.aoti_load_package(str(package))
    *in_python, _ = package_in_python(x, w)
    torch.testing.assert_close(in_python, expected)

    # The op writes in place, so a package that went on would return the dividend.
    torch.save([x, w * 0], tmp_path / "inputs.pt")
    result = run(OPDOCK_PLUGIN_PATH=str(plugins))
    assert result.returncode == 1
    assert "divide_: " in result.stderr
    with pytest.raises(RuntimeError):
        package_in_python(x, w * 0)
    ops.extra.take_log()

    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/norm.so").touch()
    result = run(OPDOCK_PLUGIN_PATH=str(tmp_path / "broken"))
    assert result.returncode == 1
    assert "broken/norm.so" in result.stderr
    assert "it is empty" in result.stderr

    result = run(OPDOCK_LOCK="missing.lock")
    assert result.returncode == 1
    assert "opdock: no op is registered" in result.stderr
    assert "missing.lock" in result.stderr


def test_the_dispatcher_and_torchscript_call_the_ops(with_library):
    with_library("""
        ops.load_library(LIBRARY)
        x = torch.tensor([[-1.0, 2.0], [3.0, -4.0]])
        echo = lambda **given: bytes(ops.extra.echo(**given).tolist()).decode().split("|")
        assert echo() == '1|-3|1e-07|a "b"|[1, 2]|1,0.5,F,x,|2|int8|cpu'.split("|")
        assert [echo(scalar=s)[6] for s in (True, 2**62 + 1, 1 - 2j)] == [
            "true", str(2**62 + 1), "1+-2i"
        ]
        with pytest.raises(RuntimeError, match="matmul: .*size"):
            ops.opdock.matmul(x, torch.ones(3))
        with pytest.raises(RuntimeError, match="for opdock's own use"):
            ops.opdock_private.carrier0(x, x)

        # In place, on copies, and as a view.
        y = x.clone()
        assert torch.equal(ops.opdock.relu___copying(y), x.relu()) and torch.equal(y, x)
        assert ops.opdock.relu_(y) is y and torch.equal(y, x.relu()) and y._version == 1
        assert ops.opdock.reshape(x, [-1]).data_ptr() == x.data_ptr()
        assert torch.equal(ops.opdock.reshape(x.T, [-1]), x.T.flatten())
        z = torch.tensor([1j])
        assert ops.opdock.add(z.conj(), z) == 0
        with pytest.raises(RuntimeError, match="resolve_conj"):
            ops.extra.swap___writing(z.conj(), z)
        _, mean, variance = ops.opdock.layer_norm__masked(x, None, None, 0, 1, False, True, False)
        assert (mean.flatten().tolist(), variance) == ([0.5, -0.5], None)

        # A gradient is right or an error.
        w = torch.ones(2, 2, requires_grad=True)
        assert torch.equal(torch.autograd.grad(ops.opdock.reshape(w, [4]) @ x.flatten(), w)[0], x)
        with pytest.raises(RuntimeError, match="derivative for opdock::concat is not implemented"):
            (ops.opdock.concat([x, w]).sum() + w.sum()).backward()
        for call in (ops.opdock.add_, ops.opdock.add___writing):
            with pytest.raises(RuntimeError, match="add_: y needs a gradient"):
                call(y, w)
        with pytest.raises(RuntimeError, match="x needs a gradient"):
            ops.extra.reverse_gradient(w)
        with torch.no_grad():
            assert torch.equal(ops.opdock.add_(y, w), x.relu() + 1)

        # TorchScript neither merges nor drops effectful calls.
        if hasattr(torch.jit, "CompilationUnit"):
            unit = torch.jit.CompilationUnit(
                "def f():\\n"
                "    ops.extra.number(1)\\n"
                "    return ops.extra.number(2) - ops.extra.number(2)\\n"
            )
            assert [unit.f().item() for _ in range(3)] == [-1] * 3
            assert ops.extra.take_log().tolist() == [1, 2, 2] * 3
    """)


@pytest.mark.parametrize("order", ["library first", "package first"])
def test_the_library_and_the_package_share_a_process(with_library, order):
    script = """
        import warnings
        warnings.simplefilter("error")
        if sys.argv[1] == "library first":
            ops.load_library(LIBRARY)
            assert ops.opdock.relu(torch.ones(1)) == 1
        import opdock.torch
        ops.load_library(LIBRARY)
        x = torch.ones(2, requires_grad=True)
        y = ops.extra.noise(ops.opdock.relu_(ops.opdock.scale(x, 3.0)), 0)
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [6, 6]
        assert torch.Tag.nondeterministic_seeded in ops.extra.noise.default.tags
        assert ops.opdock.relu(torch.ones(3, device="meta")).shape == (3,)
        assert ops.opdock.relu.default.name() == "opdock::relu"
    """
    with_library(script, order)


def test_ops_follow_a_reload_unless_their_schema_changes(with_library, here, tmp_path):
    script = """
        import pathlib, shutil
        here, folder = map(pathlib.Path, sys.argv[1:])
        library, runtime = ctypes.CDLL(LIBRARY), ctypes.c_void_p()
        assert library.opdock_torch_register(ctypes.byref(runtime)) == 0

        def install(version):
            shutil.copy(here / f"torch_test_version{version}.so", folder / "staged")
            (folder / "staged").replace(folder / "plugin.so")
            assert library.opdock_runtime_reload(runtime) == 0

        x = torch.ones(1)
        install(1)
        assert library.opdock_torch_register(None) == 0
        assert ops.evolving.which(x) == 1
        install(2)
        assert ops.evolving.which(x) == 2
        # A package that was made for version 4 would lose its new attribute.
        install(4)
        with pytest.raises(RuntimeError, match="a reload has removed the op or changed its schema"):
            ops.evolving.which(x)
        names = [name for name in torch._C._dispatch_get_all_op_names() if "which__" in name]
        newest = [name for name in names if len(torch._C._get_schema(name, "").arguments) == 2]
        assert [getattr(ops.evolving, name.split("::")[1])(x) for name in newest] == [4]
        install(1)
        assert ops.evolving.which(x) == 1
    """
    with_library(script, here, tmp_path, OPDOCK_PLUGIN_PATH=str(tmp_path))


def test_under_a_lock_only_the_locked_plugins_serve(with_library, cli, plugins, tmp_path):
    folder, lock = tmp_path / "plugins", tmp_path / "opdock.lock"
    folder.mkdir()
    shutil.copy(plugins / "sample_rms_norm.so", folder)
    cli("lock", "-o", lock, env={"OPDOCK_PLUGIN_PATH": folder})
    shutil.copy(plugins / "torch_test_ops.so", folder)
    script = """
        ops.load_library(LIBRARY)
        assert ops.sample.rms_norm(torch.ones(1, 2), torch.ones(2), 0.0).tolist() == [[1, 1]]
        assert not hasattr(ops.extra, "echo")
    """
    with_library(script, OPDOCK_PLUGIN_PATH=str(folder), OPDOCK_LOCK=str(lock))


def test_without_libtorch_the_library_loads_and_says_what_is_missing(run_script, stage):
    script = """
        import ctypes, sys
        library = ctypes.CDLL(sys.argv[1])
        library.opdock_torch_register.restype = ctypes.c_void_p
        library.opdock_error_message.restype = ctypes.c_char_p
        print(library.opdock_error_message(ctypes.c_void_p(library.opdock_torch_register(None))))
    """
    assert "has not loaded PyTorch's" in run_script(script, stage / "lib/libopdock_torch.so")


def test_the_digests_that_saved_programs_hold_do_not_change(ops):
    for name in ("echo__da29d409", "noise___bf68345f"):
        assert hasattr(ops.extra, name)
