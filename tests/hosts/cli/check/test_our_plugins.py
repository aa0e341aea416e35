"""Everything that we ship passes its check."""

import json

import pytest

import opdock


def test_each_installed_plugin_passes(stage):
    plugins = set((stage / "lib/opdock/plugins").glob("*.so"))
    assert {"standard", "cpu"} <= {plugin.stem for plugin in plugins}
    for plugin in sorted(plugins - {stage / "lib/opdock/plugins/cuda.so"}):
        assert opdock.check(plugin).warnings == []


@pytest.mark.parametrize(("name", "seeds"), [("plain_c", 20), ("rms_norm", 2), ("tour", 1)])
def test_a_sample_passes(stage, name, seeds):
    for seed in range(seeds):
        report = opdock.check(stage.parent / f"tests/samples/sample_{name}.so", seed=seed)
        assert report.warnings == []


def test_the_plugin_of_the_readme_passes_with_twenty_seeds(build_plugin, root):
    plugin = build_plugin(root / "samples/scale_rows/scale_rows.cc")
    for seed in range(20):
        assert opdock.check(plugin, seed=seed).not_checked == []


def test_kernels_for_an_absent_device_are_reported_with_the_reason(cli, stage):
    plugin = stage / "lib/opdock/plugins/cuda.so"
    if not plugin.exists():
        pytest.skip("the cuda plugin is not built")
    printed = cli("check", plugin, "relu", "--json", status=3, env={"CUDA_VISIBLE_DEVICES": ""})
    relu = json.loads(printed.stdout)["ops"][0]
    assert (relu["name"], relu["status"]) == ("relu", "not checked")
    assert "cuda float32" in relu["not_checked"][0]
