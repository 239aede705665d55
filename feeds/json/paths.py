"""JMESPath expressions, applied to many messages at once.

The library's interpreter takes some microseconds a value, so it is left only what needs it: not the plain paths in an
expression, such as `cells[0].pci`, and not a result that it has given before.
"""

from functools import lru_cache
from itertools import repeat
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

Tree = dict[str, Any]  # a parsed expression
Step = str | int  # a key of an object, or an index of a list

# Expressions whose operands all start from the same value, and those where only the first does.
_SIDE_BY_SIDE = {"function_expression", "multi_select_list", "multi_select_dict", "key_val_pair", "comparator"}
_SIDE_BY_SIDE |= {"or_expression", "and_expression", "not_expression"}
_CONSTANTS = {"literal", "expref"}
_MAX_REMEMBERED = 100_000
_MAX_REMEMBERED_CHARS = 200

_interpreter = TreeInterpreter()


class Plain:
    """A chain of keys and indices."""

    def __init__(self, steps: list[Any]) -> None:
        self.steps = steps

    def of(self, values: list[Any]) -> list[Any]:
        for step in self.steps:
            if isinstance(step, int):
                values = [v[step] if type(v) is list and -len(v) <= step < len(v) else None for v in values]
                continue
            try:
                values = list(map(dict.get, values, repeat(step)))
            except TypeError:
                values = [value.get(step) if type(value) is dict else None for value in values]
        return values


class _Computed:
    """Any other expression, as a function of the plain paths in it. Short results are remembered: ids recur."""

    def __init__(self, tree: Tree) -> None:
        self._inputs: list[Plain] = []
        self._tree = self._rewritten(tree)
        self._remembered = lru_cache(_MAX_REMEMBERED, typed=True)(self._search_short)

    def of(self, values: list[Any]) -> list[Any]:
        columns = [value is None for value in values], *(path.of(values) for path in self._inputs)
        try:
            return list(map(self._remembered, *columns))
        except TypeError:  # a list, an object or a long text
            return list(map(self._search, *columns))

    def _search_short(self, *arguments: Any) -> Any:
        if len(repr(arguments)) > _MAX_REMEMBERED_CHARS:
            raise TypeError
        return self._search(*arguments)

    def _search(self, is_null: bool, *inputs: Any) -> Any:
        try:
            return None if is_null else _interpreter.visit(self._tree, dict(enumerate(inputs)))
        except (JMESPathError, RecursionError, TypeError, ValueError, OverflowError):
            return None

    def _rewritten(self, tree: Tree) -> Tree:
        """With a numbered input in the place of each plain path."""
        if (steps := _steps(tree)) is not None:
            self._inputs.append(Plain(steps))
            return {"type": "field", "children": [], "value": len(self._inputs) - 1}
        if tree["type"] in _CONSTANTS:
            return tree
        children = tree["children"]
        count = len(children) if tree["type"] in _SIDE_BY_SIDE else 1
        return tree | {"children": [self._rewritten(child) for child in children[:count]] + children[count:]}


Path = Plain | _Computed
NOTHING = Plain([None])  # no message has this key


def compiled(expression: str) -> Path:
    """Raises JMESPathError. The result's `of` gives a value, or None, for each of a list of values."""
    tree = jmespath.compile(expression).parsed
    return _Computed(tree) if (steps := _steps(tree)) is None else Plain(steps)


def _steps(tree: Tree) -> list[Step] | None:
    if tree["type"] in ("field", "index"):
        return [tree["value"]]
    if tree["type"] in ("identity", "current"):
        return []
    if tree["type"] not in ("subexpression", "index_expression"):
        return None
    parts = list(map(_steps, tree["children"]))
    return None if None in parts else [step for part in parts for step in part or ()]
