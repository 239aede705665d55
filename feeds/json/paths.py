"""JMESPath expressions, applied to many messages at once.

The library's interpreter takes some microseconds a value, so it is left only what needs it. The plain paths in the
expressions, such as `cells[0].pci`, make up a `Shape`, from which msgspec decodes those fields and skips the rest.
"""

import re
from operator import attrgetter, itemgetter
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

Tree = dict[str, Any]  # a parsed expression
Step = str | int  # a key of an object, or an index of a list

# Expressions whose operands all start from the same value, and those where only the first does.
_SIDE_BY_SIDE = {"function_expression", "multi_select_list", "multi_select_dict", "key_val_pair", "comparator"}
_SIDE_BY_SIDE |= {"or_expression", "and_expression", "not_expression"}
_CONSTANTS = {"literal", "expref"}
_NO_FIELD_NAME = re.compile(r'["\\\x00-\x1f]')  # msgspec's rule
_MAX_REMEMBERED = 100_000
_MAX_REMEMBERED_CHARS = 200


class Shape:
    """What is wanted of the values at one place in a message."""

    def __init__(self, parent: "Shape | None" = None, whole: bool = False) -> None:
        self.whole = whole
        self._parent = parent
        self._fields: dict[str, tuple[str, Shape]] = {}  # by key: the struct's attribute, and its shape
        self._item: Shape | None = None

    @property
    def item(self) -> "Shape":
        self._item = self._item or Shape(self)
        return self._item

    def child(self, step: Step) -> "Shape":
        if isinstance(step, int):
            return self.item
        self.whole |= bool(_NO_FIELD_NAME.search(step))
        return self._fields.setdefault(step, (f"field_{len(self._fields)}", Shape(self)))[1]

    def annotation(self) -> Any:
        """A type for msgspec that fits any JSON, so that a value of the wrong kind costs only itself."""
        if self.whole:
            return Any
        fields = [(name, shape.annotation(), None) for name, shape in self._fields.values()]
        keys = {name: key for key, (name, _) in self._fields.items()}
        struct = msgspec.defstruct("Fields", fields, rename=keys, gc=False, eq=False)
        item = self._item.annotation() if self._item else Any
        return struct | list[item] | str | int | float | bool | None  # type: ignore[valid-type]

    def pick(self, step: Step, values: list[Any]) -> list[Any]:
        """That key or item of each value, or None."""
        if isinstance(step, int):
            return [v[step] if type(v) is list and -len(v) <= step < len(v) else None for v in values]
        if self._is_dicts():
            try:
                return list(map(itemgetter(step), values))
            except (KeyError, TypeError):
                return [value.get(step) if type(value) is dict else None for value in values]
        name = self._fields[step][0]
        try:
            return list(map(attrgetter(name), values))
        except AttributeError:
            return [getattr(value, name, None) for value in values]

    def _is_dicts(self) -> bool:
        return self.whole or bool(self._parent and self._parent._is_dicts())


class _Plain:
    """A chain of keys and indices."""

    def __init__(self, steps: list[Step], start: Shape) -> None:
        self.shape = start
        self._steps = []
        for step in steps:
            self._steps.append((self.shape, step))
            self.shape = self.shape.child(step)

    def of(self, values: list[Any]) -> list[Any]:
        for shape, step in self._steps:
            values = shape.pick(step, values)
        return values


class _Computed:
    """Any other expression, as a function of the plain paths in it. Short results are remembered: ids recur."""

    def __init__(self, tree: Tree, start: Shape) -> None:
        self.shape = Shape(whole=True)
        self._inputs: list[_Plain] = []
        self._tree = self._rewritten(tree, start)
        self._interpreter = TreeInterpreter()
        self._results: dict[tuple[Any, ...], Any] = {}

    def of(self, values: list[Any]) -> list[Any]:
        columns = [path.of(values) for path in self._inputs]
        # With their types, since 1, 1.0 and true are equal as keys.
        rows = list(zip(*columns, *(map(type, c) for c in columns), map(type, values), strict=True))
        try:
            return list(map(self._results.__getitem__, rows))
        except (KeyError, TypeError):
            return list(map(self._result, rows))

    def _result(self, row: tuple[Any, ...]) -> Any:
        if list in row or dict in row[:-1]:
            return self._search(row)
        if row in self._results:
            return self._results[row]
        if len(self._results) >= _MAX_REMEMBERED:
            self._results.clear()
        result = self._search(row)
        if len(repr(row[: len(self._inputs)])) <= _MAX_REMEMBERED_CHARS:
            self._results[row] = result
        return result

    def _search(self, row: tuple[Any, ...]) -> Any:
        if row[-1] is type(None):
            return None
        try:
            return self._interpreter.visit(self._tree, dict(enumerate(row)))
        except (JMESPathError, RecursionError, TypeError, ValueError, OverflowError):
            return None

    def _rewritten(self, tree: Tree, start: Shape) -> Tree:
        """With a numbered input in the place of each plain path."""
        if (steps := _steps(tree)) is not None:
            self._inputs.append(_Plain(steps, start))
            self._inputs[-1].shape.whole = True
            return {"type": "field", "children": [], "value": len(self._inputs) - 1}
        if tree["type"] in _CONSTANTS:
            return tree
        children = tree["children"]
        count = len(children) if tree["type"] in _SIDE_BY_SIDE else 1
        return tree | {"children": [self._rewritten(child, start) for child in children[:count]] + children[count:]}


Path = _Plain | _Computed


def compiled(expression: str, start: Shape) -> Path:
    """Adds what the expression reads to `start`. Raises JMESPathError.

    The result's `of` gives a value for each of a list of values, or None. Its `shape` is that of those results.
    """
    tree = jmespath.compile(expression).parsed
    return _Computed(tree, start) if (steps := _steps(tree)) is None else _Plain(steps, start)


def _steps(tree: Tree) -> list[Step] | None:
    if tree["type"] in ("field", "index"):
        return [tree["value"]]
    if tree["type"] in ("identity", "current"):
        return []
    if tree["type"] not in ("subexpression", "index_expression"):
        return None
    parts = list(map(_steps, tree["children"]))
    return None if None in parts else [step for part in parts for step in part or ()]
