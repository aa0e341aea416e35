"""GPT-2 on opdock's standard ops.

The model does nothing with a weight but pass it to an op, and never names the number of heads that
an array holds. So the weights may be any arrays that the ops take, and may be sharded by heads.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from checkpoint import Array, Config

from opdock import einsum, ops

# Added to a score, it leaves a weight of exactly 0.
FORBIDDEN = -1e30


@dataclass
class Cache:
    """The keys and values of the tokens so far, each [batch, token, head, feature]."""

    length: int = 0
    arrays: dict[str, Array] = field(default_factory=dict)

    def extend(self, name: str, new: Array) -> Array:
        self.arrays[name] = ops.concat([self.arrays[name], new], 1) if self.length else new
        return self.arrays[name]


class Model:
    def __init__(self, config: Config, weights: Mapping[str, Array]) -> None:
        self.config = config
        self.weights = weights

    def logits(self, tokens: Array, cache: Cache | None = None) -> Array:
        """[batch, token, word] for `tokens`, which follow those in `cache` and are added to it."""
        return self._words(self._states(tokens, cache or Cache()))

    def generate(self, prompt: Sequence[int], limit: int) -> Iterator[int]:
        """The likeliest next token, until the text ends or there are `limit` of them."""
        if not prompt:
            raise ValueError("the prompt must have at least one token")
        cache, tokens = Cache(), list(prompt)
        for _ in range(limit):
            states = self._states(np.array([tokens]), cache)
            _, last = ops.split(states, [-1, 1], axis=1)
            tokens = [int(np.argmax(self._words(last)))]
            yield tokens[0]
            if tokens[0] == self.config.end_token:
                return

    def _states(self, tokens: Array, cache: Cache) -> Array:
        end = cache.length + tokens.shape[1]
        if end > self.config.positions:
            raise ValueError(f"{end} tokens are more than the model's {self.config.positions}")
        positions = np.arange(cache.length, end)
        is_ahead = ops.greater_than(np.arange(end), ops.reshape(positions, [-1, 1]))
        mask = ops.scale(ops.cast(is_ahead, "float32"), FORBIDDEN)

        x = ops.add(
            ops.embedding(tokens, self.weights["wte.weight"]),
            ops.embedding(positions, self.weights["wpe.weight"]),
        )
        for layer in (f"h.{i}" for i in range(self.config.layers)):
            x = ops.add(
                x, self._attend(f"{layer}.attn", self._norm(f"{layer}.ln_1", x), mask, cache)
            )
            x = ops.add(x, self._feed_forward(f"{layer}.mlp", self._norm(f"{layer}.ln_2", x)))
        cache.length = end
        return x

    def _attend(self, name: str, x: Array, mask: Array, cache: Cache) -> Array:
        features = self.config.width // self.config.heads
        queries, keys, values = (
            ops.reshape(self._linear(f"{name}.{part}", x), [0, 0, -1, features]) for part in "qkv"
        )
        keys, values = cache.extend(f"{name}.k", keys), cache.extend(f"{name}.v", values)
        scores = einsum("bshd,bthd->bhst", ops.scale(queries, features**-0.5), keys)
        mixed = einsum("bhst,bthd->bshd", ops.softmax(ops.add(scores, mask), -1), values)
        return self._project(f"{name}.c_proj", ops.reshape(mixed, [0, 0, -1]))

    def _feed_forward(self, name: str, x: Array) -> Array:
        hidden = self._linear(f"{name}.c_fc", x, self.config.activation)
        return self._project(f"{name}.c_proj", hidden)

    def _words(self, x: Array) -> Array:
        return ops.matmul(self._norm("ln_f", x), self.weights["wte.weight"], transpose_y=True)

    def _linear(self, name: str, x: Array, activation: str = "none") -> Array:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.fused_linear(x, weight, bias, activation)

    def _project(self, name: str, x: Array) -> Array:
        """Sums over heads or hidden units. Shards can each give a part if the bias comes after."""
        return ops.add(ops.matmul(x, self.weights[f"{name}.weight"]), self.weights[f"{name}.bias"])

    def _norm(self, name: str, x: Array) -> Array:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.layer_norm(x, scale, bias, self.config.epsilon, begin_norm_axis=-1)
