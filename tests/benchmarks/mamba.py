"""MambaModel of the transformers library with samples/mamba, beside its own fallback for a CPU."""

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import harness

SAMPLE = Path(__file__).resolve().parents[2] / "samples/mamba"


@dataclass
class Case:
    name: str
    tokens: int
    trains: bool


def alone(case):
    """Four layers of the size of mamba-130m's, with random weights."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    config = transformers.MambaConfig(vocab_size=1000, hidden_size=768, num_hidden_layers=4)
    model = transformers.MambaModel(config).eval()
    tokens, target = torch.randint(1000, (1, case.tokens)), torch.randn(1, case.tokens, 768)
    if not case.trains:
        return torch.no_grad()(lambda: model(tokens, use_cache=False).last_hidden_state)

    def step():
        loss = (model(tokens, use_cache=False).last_hidden_state * target).mean()
        return loss, torch.autograd.grad(loss, list(model.parameters()))[0]

    return step


def with_the_scan(case):
    import opdock

    if str(SAMPLE) not in sys.path:
        sys.path.insert(0, str(SAMPLE))
        opdock.compile(SAMPLE / "mamba.cc")
        __import__("opdock_mamba").enable()
    return alone(case)


def with_substitution(case):
    import opdock.torch

    opdock.torch.substitute()
    return with_the_scan(case)


def main():
    options = harness.arguments(__doc__, rounds=7, batch=0.2).parse_args()
    print(f"{harness.describe_machine('torch', 'transformers')}, {options.threads} threads\n")
    cases = [Case("256 tokens", 256, False), Case("64 tokens, with the gradient", 64, True)]
    peers = {"the scan": with_the_scan, "transformers": alone, "and substitute": with_substitution}
    harness.print_table(harness.measure(cases, peers, options, 1e-3))


if __name__ == "__main__":
    main()
