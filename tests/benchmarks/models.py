"""Unchanged models in PyTorch and ONNX Runtime, with and without substitution, beside OpenVINO."""

import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import _model_cases as models
import harness
from _model_cases import DINO, MINILM, SMOLLM, Case

PEERS = {
    "PyTorch": models.in_pytorch,
    "PyTorch + opdock": models.in_pytorch_with_opdock,
    "+ constants": models.in_pytorch_with_constants,
    "ONNX Runtime": models.in_onnxruntime,
    "ONNX Runtime + opdock": models.in_onnxruntime_with_opdock,
    "OpenVINO": models.in_openvino,
}
# Each substitution, and its engine alone.
ALONE = {
    "PyTorch + opdock": "PyTorch",
    "+ constants": "PyTorch",
    "ONNX Runtime + opdock": "ONNX Runtime",
}
# Thirty layers in bfloat16 move the logits by this share of the largest, under any change of order.
TOLERANCES = {"float32": 1e-4, "bfloat16": 8e-2}


def cases_of(options, folder):
    def case(name, model, shape, **others):
        return Case(name, model, shape, folder, options.threads, **others)

    if options.model:
        return [case(options.model, options.model, tuple(options.shape))]
    cases = [
        case("MiniLM, 1 x 32 tokens", MINILM, (1, 32)),
        case("MiniLM, 8 x 128 tokens", MINILM, (8, 128)),
        case("DINOv2, one image", DINO, (1, 3, 224, 224)),
    ]
    for dtype in TOLERANCES:
        cases.append(case(f"SmolLM2 prompt, {dtype}", SMOLLM, (1, 128), dtype=dtype, cached=0))
        cases.append(case(f"SmolLM2 decoding, {dtype}", SMOLLM, (1, 1), dtype=dtype, cached=128))
    return [case for case in cases if re.search(options.pattern, case.name)]


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def first_run(peer, case):
    """The seconds that the first call takes, and the process's peak memory in MB after three."""
    call = PEERS[peer](case)
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    call()
    call()
    return seconds, int(
        re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    ) / 1e3


def print_rows(titles, rows):
    for row in [titles, ["---"] + ["---:"] * (len(titles) - 1), *rows]:
        print("|", " | ".join(row), "|", flush=True)
    print()


def print_times(results):
    def cell(seconds, peer):
        if peer not in seconds:
            return ""
        gain = f" ({seconds[ALONE[peer]] / seconds[peer]:.2f})" if peer in ALONE else ""
        return f"{seconds[peer] * 1e3:.3g}{gain}"

    rows = [[r.case.name, *(cell(r.seconds, peer) for peer in PEERS)] for r in results]
    if shared := [result.seconds for result in results if "OpenVINO" in result.seconds]:
        means = (geometric_mean(s[peer] / s["OpenVINO"] for s in shared) for peer in PEERS)
        rows.append(["Over OpenVINO's time, geometric mean", *(f"{mean:.2f}" for mean in means)])
    print_rows(["Milliseconds (speed-up)", *PEERS], rows)


def print_first_runs(results, folder):
    rows = []
    for result in results:
        for peer in [peer for peer in ALONE if peer in result.seconds]:
            for stored in (folder / "opdock").glob("*.decisions"):
                stored.unlink()
            runs = [in_new_process(first_run, p, result.case) for p in (ALONE[peer], peer, peer)]
            times = [f"{seconds * 1e3:.0f} ms" for seconds, _ in runs]
            rows.append(
                [f"{result.case.name}: {peer}", *times, *(f"{mb:.0f} MB" for _, mb in runs)]
            )
    starts = ["alone", "first start", "second start"]
    titles = [f"{figure}, {start}" for figure in ("First call", "Peak memory") for start in starts]
    print_rows(["Case", *titles], rows)


def draw_chart(results, path):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    colours = {"PyTorch + opdock": "#c8501e", "ONNX Runtime + opdock": "#2a6fb0"}
    bars = [
        (result.case.name, peer, result.seconds[ALONE[peer]] / result.seconds[peer])
        for peer in colours
        for result in results
        if peer in result.seconds
    ]
    figure = Figure(figsize=(7, 0.9 + 0.27 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for peer, colour in colours.items():
        own = [(row, gain) for row, (_, other, gain) in enumerate(bars) if other == peer]
        if own:
            drawn = axes.barh(*zip(*own, strict=True), color=colour, label=peer)
            axes.bar_label(drawn, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(bars)), [name for name, _, _ in bars])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1)
    axes.set_xlabel("Speed of the unchanged model, where the engine alone is 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opdock"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = harness.arguments(__doc__, rounds=9, batch=0.2)
    parser.add_argument("--model", help="another encoder of transformers, by its name")
    parser.add_argument("--shape", type=int, nargs="+", default=[1, 128], help="of its input")
    parser.add_argument("--chart", type=Path, default=Path(".dev/models.svg"), help="where to draw")
    parser.add_argument("--no-first-runs", action="store_true", help="leave out the second table")
    options = parser.parse_args()
    packages = "torch", "onnxruntime", "openvino", "transformers"
    print(f"{harness.describe_machine(*packages)}, {options.threads} threads\n")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # opdock starts with no decisions, and the models stay where they were downloaded.
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        os.environ.setdefault("HF_HOME", str(user_cache / "huggingface"))
        os.environ["XDG_CACHE_HOME"] = name
        cases = cases_of(options, folder)
        for case in cases:
            if case.cached is None and not case.onnx_file.exists():
                in_new_process(models.export, case)
        results = []
        for dtype, tolerance in TOLERANCES.items():
            if chosen := [case for case in cases if case.dtype == dtype]:
                results += harness.measure(chosen, PEERS, options, tolerance)
        print_times(results)
        draw_chart(results, options.chart)
        if not options.no_first_runs:
            print_first_runs(results, folder)


if __name__ == "__main__":
    main()
