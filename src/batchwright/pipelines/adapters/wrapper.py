"""Let `StatefulDataLoader` and Accelerate reach a pipeline inside a datapipe graph.

torch's loaders put a private wrapper around a graph, and it is the wrapper that they ask for state
and tell the epoch. If it has no state, `StatefulDataLoader` replays from the wrong epoch. So the
wrapper of a graph that holds a pipeline, and of no other, becomes a subclass that answers.
"""

from abc import abstractmethod
from functools import cache, cached_property, wraps
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.datapipe import _IterDataPipeSerializationWrapper as Wrapper
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from batchwright.errors import SpecError


class LastNode(IterDataPipe[Any]):
    """The node of a graph that speaks for a pipeline."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, saved: dict[str, Any]) -> None: ...

    @abstractmethod
    def set_prepared_epoch(self, epoch: int) -> None: ...


class PipelineWrapper(Wrapper):
    @cached_property
    def _nodes(self) -> dict[int, LastNode]:
        return last_nodes(self)

    def set_epoch(self, epoch: int) -> None:
        for node in self._nodes.values():
            node.set_prepared_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._only_node().state_dict()

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._only_node().load_state_dict(saved)

    def _only_node(self) -> LastNode:
        first, *others = self._nodes.values()
        if others:
            raise SpecError("one loader cannot save the state of two pipelines. Give each its own.")
        return first


def last_nodes(datapipe: IterDataPipe[Any]) -> dict[int, LastNode]:
    nodes = get_all_graph_pipes(traverse_dps(datapipe))
    return {id(node): node for node in nodes if isinstance(node, LastNode)}


@cache
def extend_wrapper() -> None:
    initialize: Any = Wrapper.__init__

    @wraps(initialize)
    def __init__(self: Any, datapipe: IterDataPipe[Any]) -> None:
        initialize(self, datapipe)
        if last_nodes(datapipe):
            self.__class__ = PipelineWrapper

    Wrapper.__init__ = __init__  # type: ignore[method-assign]
