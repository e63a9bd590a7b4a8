"""Finds the function that writes an op in one format."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_args, get_type_hints

from nncc.ir.op import Op

Result = TypeVar("Result")
Rule = TypeVar("Rule", bound=Callable[..., Any])


class Registry(Generic[Result]):
    """A format's rules. Each is a function with a parameter `op`; what else it is given is up to the format."""

    def __init__(self) -> None:
        self._rules: dict[Op | type[Op], Callable[..., Result]] = {}

    def __call__(self, rule: Rule) -> Rule:
        """Registers a rule for the class, or the union of classes, that its `op` is annotated with."""
        annotation = get_type_hints(rule)["op"]
        self._register(rule, get_args(annotation) or (annotation,))
        return rule

    def only(self, *members: Op) -> Callable[[Rule], Rule]:
        """Registers a rule for some members of an enum. It goes before a rule for the whole enum."""

        def register(rule: Rule) -> Rule:
            self._register(rule, members)
            return rule

        return register

    def find(self, op: Op) -> Callable[..., Result] | None:
        """The most specific rule: that of the op itself, of its class, or of a base class."""
        for key in (op, *type(op).__mro__):
            if key in self._rules:
                return self._rules[key]
        return None

    def _register(self, rule: Callable[..., Result], keys: tuple[Op | type[Op], ...]) -> None:
        for key in keys:
            assert key not in self._rules, f"{key} has two rules"
            self._rules[key] = rule
