"""What test_gpt2.py runs on each rank. It is apart, so that the ranks need not import PyTorch."""

import json
import sys
from pathlib import Path

import opdock
from opdock import dist


def run_sharded(folder, tokens, prompt, scratch):
    """The logits, the collectives that they took, and the eight tokens that follow the prompt."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "samples/gpt2"))
    import checkpoint
    import parallel
    from model import Model

    config = checkpoint.read_config(folder)
    model = Model(config, parallel.shard_weights(config, checkpoint.read_weights(folder)))
    with opdock.profile() as profile:
        logits = model.logits(tokens).full()
    trace = scratch / f"trace{dist.rank()}.json"
    profile.save_trace(trace)
    events = json.loads(trace.read_text())["traceEvents"]
    kinds = [e["args"]["detail"].split()[0] for e in events if e.get("cat") == "collective"]
    return logits, kinds, list(model.generate(prompt, 8))
