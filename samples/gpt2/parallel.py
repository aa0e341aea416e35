"""Makes the model tensor-parallel, by nothing more than sharding some of its weights."""

from collections.abc import Mapping

from checkpoint import Array, Config

from opdock import dist

# Each rank has the columns that make some of the heads and hidden units, and the rows that sum over
# them. Those sums are a layer's two all-reduces.
DIMS_MAPPINGS = {
    **{f"{name}.weight": [-1, 0] for name in ("attn.q", "attn.k", "attn.v", "mlp.c_fc")},
    **{f"{name}.bias": [0] for name in ("attn.q", "attn.k", "attn.v", "mlp.c_fc")},
    **{f"{name}.weight": [0, -1] for name in ("attn.c_proj", "mlp.c_proj")},
}


def shard_weights(config: Config, weights: Mapping[str, Array]) -> dict[str, Array]:
    """Over all ranks. The mesh is strict, so a step that would gather is an error."""
    ranks = dist.world_size()
    if config.heads % ranks != 0:
        raise ValueError(f"the model's {config.heads} heads can't be shared among {ranks} ranks")
    mesh = dist.Mesh([ranks], strict=True)
    sharded = dict(weights)
    for name, array in weights.items():
        if mapping := DIMS_MAPPINGS.get(name.split(".", 2)[-1]):
            sharded[name] = dist.shard(array, mesh, mapping)
    return sharded
