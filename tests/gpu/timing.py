"""What the GPU benchmarks share. They time calls from Python, with allocation included."""

import argparse
import statistics
import time

import torch


def parse_options(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="run the cases whose names match")
    parser.add_argument("--megabytes", type=float, default=512, help="the least that a case moves")
    parser.add_argument("--batch", type=float, default=0.02, help="seconds that a batch takes")
    parser.add_argument("--device", type=torch.device, default="cuda", help="as PyTorch names it")
    options = parser.parse_args()
    is_gpu = options.device.type == "cuda"
    name = torch.cuda.get_device_name(options.device) if is_gpu else "the CPU"
    print(f"On {name}, with PyTorch {torch.__version__}")
    return options


def time_batch(call, count, device):
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait(device)
    return (time.perf_counter() - start) / count


def median_times(calls, options, rounds=5):
    """By name, the time of one call, from batches that take turns."""
    counts = {}
    for name, call in calls.items():
        call()
        counts[name] = max(round(options.batch / time_batch(call, 2, options.device)), 2)
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(time_batch(call, counts[name], options.device))
    return {name: statistics.median(values) for name, values in times.items()}


def require_agreement(found, expected):
    tolerance = 1e-3 if expected.dtype == torch.float32 else 5e-2
    found, expected = found.float(), expected.float()
    error = ((found - expected).abs().max() / expected.abs().max()).item()
    if not error <= tolerance:
        raise ArithmeticError(f"opdock and PyTorch differ by {error:.1e} of the largest value")
