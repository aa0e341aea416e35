"""How a call's tensors can lie on a mesh of ranks. Nothing here communicates; see `opdock.dist`.

>>> x = sharding.Spec(shape=[64, 32], dims_mapping=[0, -1])
>>> sharding.infer_forward(opdock.ops.sum, [2, 3], [x], axis=[0]).outputs[0].partial
{0: 'sum'}
"""

from opdock.sharding._inference import (
    Result,
    infer_backward,
    infer_forward,
    is_compatible,
    is_input_compatible,
    is_output_compatible,
    run_shard,
    update,
)
from opdock.sharding._program import Program, Variable
from opdock.sharding._rule import Factor, Rule, RuleTensor, rule
from opdock.sharding._spec import Spec

__all__ = [
    "Factor",
    "Program",
    "Result",
    "Rule",
    "RuleTensor",
    "Spec",
    "Variable",
    "infer_backward",
    "infer_forward",
    "is_compatible",
    "is_input_compatible",
    "is_output_compatible",
    "rule",
    "run_shard",
    "update",
]
