"""A `Graph` as vector code over the columns of a CPU table.

It is called by address, so the episode loop is compiled once and serves every task.
"""

import functools
import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from sbbgpu.backends.cpu import zero_table
from sbbgpu.episodes.rules import Graph
from sbbgpu.jit import jit
from sbbgpu.programs.llvm import Emitter

_LANES = 16
_LONG = ir.IntType(64)
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_LONG] * 4)  # source, target, pitch, count
_serials = itertools.count()


class Native:
    """A compiled graph. Its `address` is valid for as long as this object lives."""

    def __init__(self, graph: Graph) -> None:
        self.n_inputs, self.n_outputs = graph.n_inputs, len(graph.outputs)
        context, name = cpu_target.target_context, f"sbbgpu_graph_{next(_serials)}"
        with global_compiler_lock:
            self._library = context.codegen().create_library(name)
            module = self._library.create_ir_module(name)
            _emit(ir.Function(module, _SIGNATURE, name), graph)
            self._library.add_ir_module(module)
            self.address: int = self._library.get_pointer_to_function(name)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Map (n, inputs) to float32 (n, outputs)."""
        table = zero_table(max(self.n_inputs, self.n_outputs), len(rows))
        table[: self.n_inputs, : len(rows)] = rows.T
        _apply_in_place(self.address, table)
        return table[: self.n_outputs, : len(rows)].T


compile_graph = functools.lru_cache(64)(Native)


def _emit(function: ir.Function, graph: Graph) -> None:
    b = ir.IRBuilder(function.append_basic_block())
    emitter = Emitter(b, _LANES)
    source, target, pitch, count = function.args
    size = b.mul(count, _LONG(4))
    with cgutils.for_range_slice(b, _LONG(0), size, _LONG(4 * _LANES)) as (offset, _):

        def at(table: Any, row: int) -> Any:
            address = b.add(b.add(table, offset), b.mul(pitch, _LONG(row)))
            return b.inttoptr(address, emitter.float.as_pointer())

        values = {str(row): b.load(at(source, row), align=4) for row in range(graph.n_inputs)}
        for row, result in enumerate(emitter.emit(graph.outputs, values)):
            b.store(result, at(target, row), align=4)
    b.ret_void()


@intrinsic
def apply(typing_context: Any, address: Any, source: Any, target: Any, count: Any) -> Any:
    """Run a `Native` on the first `count` columns of tables of one width, which may be the same."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        tables = [context.make_array(source)(context, builder, x) for x in arguments[1:3]]
        starts = [builder.ptrtoint(table.data, _LONG) for table in tables]
        pitch = builder.extract_value(tables[0].strides, 0)
        function = builder.inttoptr(arguments[0], _SIGNATURE.as_pointer())
        builder.call(function, [*starts, pitch, arguments[3]])
        return context.get_dummy_value()

    return types.void(types.int64, source, source, types.int64), generate


@jit
def _apply_in_place(address: int, table: np.ndarray) -> None:
    apply(address, table, table, table.shape[1])
