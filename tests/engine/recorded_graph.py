"""A stand-in for a CUDA graph on the CPU: it replays recorded operators on fixed memory, with Python values frozen."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def list_tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []
        self.initial_storages = {}

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing CUDA operation")
        for tensor in list_tensors((arguments, options)):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self.initial_storages:
                self.initial_storages[storage.data_ptr()] = storage, storage.clone()
        outputs = operator(*arguments, **options or {})
        if operator.namespace == "aten" and not operator.is_view:
            self.operations.append(
                (operator, *tree_map_only(Tensor, Tensor.detach, (arguments, options or {}, outputs)))
            )
        return outputs

    @torch.no_grad()
    def replay(self):
        for operator, arguments, options, outputs in self.operations:
            for output, result in zip(
                list_tensors(outputs), list_tensors(operator(*arguments, **options)), strict=True
            ):
                if output.data_ptr() != result.data_ptr():
                    output.copy_(result)


def capture_graph(function, _sibling, *, draws_on_device=True):
    """Like a real capture, it leaves all memory as it was. With `draws_on_device`, so it does the host's generator."""
    graph = RecordedGraph()
    try:
        with torch.random.fork_rng(devices=[], enabled=draws_on_device), graph:
            function()
    finally:
        for storage, saved in graph.initial_storages.values():
            storage.copy_(saved)
    return graph
