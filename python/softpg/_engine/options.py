"""Classes whose annotated fields are options: typed, checked, and shown in the signature."""

import dataclasses
import inspect
import math
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

from softpg._support import checks


@dataclasses.dataclass(frozen=True)
class Range:
    """The bounds of a numeric option. If it is ``fixed``, it cannot be assigned to later."""

    low: float = -math.inf
    high: float = math.inf
    fixed: bool = False


PerLearner: TypeAlias = Annotated[Any, "per learner"]
"""A real option in which learners that run together may differ."""

REQUIRED = inspect.Parameter.empty


class Declared:
    """A field that is not an option but something kept, which its owner has a handle for."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, owner: "Configurable | None", kind: type) -> Any:
        if owner is None:
            return self
        if self.name not in owner._handles:
            raise AttributeError(f"{self.name} exists only within an agent that has been made")
        return owner._handles[self.name].get()

    def __set__(self, owner: "Configurable", value: Any) -> None:
        if not owner._is_stand_in:
            raise AttributeError(f"{self.name} is state, which only the update rule may change")
        owner._handles[self.name].set(value)


class Option(NamedTuple):
    default: Any
    kind: Any = Any
    limits: Range = Range()
    per_learner: bool = False
    optional: bool = False
    positional: bool = False

    def checked(self, name: str, value: Any) -> Any:
        low, high = self.limits.low, self.limits.high
        if value is None and (self.optional or self.default is None):
            return None
        if self.per_learner:
            array = checks.reals(name, value, low, high)
            return array if array.ndim else float(array)
        if self.kind is bool:
            return checks.flag(name, value)
        if self.kind is int:
            return checks.whole(name, value, int(max(low, -(2**53))), int(min(high, 2**53)))
        if self.kind is float:
            return checks.real(name, value, low, high)
        if typing.get_origin(self.kind) is Literal:
            choices = typing.get_args(self.kind)
            if all(isinstance(choice, str) for choice in choices) or value not in choices:
                return checks.one_of(name, value, choices + (None,) * self.optional)
        return value


def _described(option: Option, annotation: Any) -> Option:
    """Adds what an annotation says to what is known of an option."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        limits = [part for part in parts[1:] if isinstance(part, Range)] or [option.limits]
        per_learner = option.per_learner or "per learner" in parts[1:]
        return _described(option._replace(limits=limits[-1], per_learner=per_learner), parts[0])
    if origin in (typing.Union, types.UnionType) and len(parts) == 2 and type(None) in parts:
        return _described(option._replace(optional=True), parts[parts[0] is type(None)])
    return option if annotation is Any else option._replace(kind=annotation)


def _with_default(option: Option, given: Any) -> Option:
    if not isinstance(given, dataclasses.Field):
        return option._replace(default=given)
    option = option._replace(positional=given.kw_only is False)
    if given.default_factory is not dataclasses.MISSING:
        return option._replace(default=given.default_factory())
    return option if given.default is dataclasses.MISSING else _with_default(option, given.default)


def _own_options(cls: type, inherited: dict[str, Option]) -> dict[str, Option]:
    own, found = vars(cls), {}
    annotations = inspect.get_annotations(cls, eval_str=True)
    for name in {**annotations, **{name: Any for name in own if name in inherited}}:
        annotation = annotations.get(name, Any)
        is_constant = ClassVar in (annotation, typing.get_origin(annotation))
        if name.startswith("_") or is_constant or isinstance(own.get(name), Declared | property):
            continue
        if name not in inherited and any(hasattr(base, name) for base in cls.__bases__):
            raise TypeError(f"{cls.__name__} cannot have an option {name}: that name is taken")
        option = _described(inherited.get(name, Option(REQUIRED)), annotation)
        found[name] = _with_default(option, own[name]) if name in own else option
    return found


def _constructor(cls: "type[Configurable]") -> Callable[..., None]:
    """One that only passes its arguments on, for the sake of its signature."""

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        super(cls, self).__init__(*arguments, **options)

    kinds = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(name, kinds[option.positional], default=option.default)
        for name, option in {"self": Option(REQUIRED, positional=True), **cls._options}.items()
    ]
    __init__.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return __init__


@typing.dataclass_transform(
    kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,)
)
class Configurable:
    _options: ClassVar[dict[str, Option]] = {}
    _declared: ClassVar[dict[str, Declared]] = {}
    _handles: dict[str, Any] = {}  # noqa: RUF012
    _is_stand_in = False

    def __init_subclass__(cls) -> None:
        bases = [base for base in reversed(cls.__mro__) if issubclass(base, Configurable)]
        inherited = {name: option for base in bases for name, option in base._options.items()}
        cls._options = inherited | _own_options(cls, inherited)
        if clashes := [x for x in cls._options if isinstance(vars(cls).get(x), Declared)]:
            raise TypeError(
                f"{clashes[0]} is an option of {cls.__name__}: name the state otherwise"
            )
        cls._declared = {
            name: field
            for base in reversed(cls.__mro__)
            for name, field in vars(base).items()
            if isinstance(field, Declared)
        }
        # With these in its own namespace, a class may also be decorated with @dataclass.
        if "__init__" not in vars(cls):
            cls.__init__ = _constructor(cls)  # type: ignore[method-assign]
        for name in ("__repr__", "__eq__", "__hash__"):
            setattr(cls, name, getattr(cls, name))

    def __init__(self, *arguments: Any, **given: Any) -> None:
        kind = type(self)
        for name in given:
            keywords = [name for name, option in kind._options.items() if not option.positional]
            if name not in kind._options:
                checks.one_of(f"an option of {kind.__name__}", name, keywords)
        positional = [name for name, option in kind._options.items() if option.positional]
        if len(arguments) > len(positional) or given.keys() & positional[: len(arguments)]:
            raise TypeError(f"{kind.__name__} takes its options by name, and each once")
        given |= zip(positional, arguments, strict=False)
        for name, option in kind._options.items():
            if (value := given.get(name, option.default)) is REQUIRED:
                raise TypeError(f"{kind.__name__} needs {name}")
            vars(self)[name] = option.checked(name, value)
        self._start()
        getattr(self, "__post_init__", tuple)()

    def _start(self) -> None:
        """Makes what the options describe."""

    @property
    def options(self) -> types.MappingProxyType[str, Any]:
        """Every option's value, by name."""
        return types.MappingProxyType({name: vars(self)[name] for name in self._options})

    def _stand_in(self, values: dict[str, Any], handles: dict[str, Any]) -> Self:
        """A twin to record a rule on, with these in place of its options and state."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **values, _handles=handles, _is_stand_in=True)
        return twin

    def _assign(self, name: str, value: Any) -> None:
        raise AttributeError(f"{name} is fixed: make a new {type(self).__name__}")

    if not typing.TYPE_CHECKING:  # Or mypy would allow any attribute.

        def __setattr__(self, name: str, value: Any) -> None:
            if name in self._declared:
                object.__setattr__(self, name, value)
            elif self._is_stand_in and name in self._options:
                raise AttributeError(
                    f"{name} is an option, which can be assigned to only outside the rule. For a "
                    f"schedule within it, multiply self.{name} by a function of a pg.State counter"
                )
            elif self._is_stand_in:
                raise AttributeError(
                    f"a rule is recorded only once, so it cannot assign to self.{name}. For a "
                    f"number that it keeps, declare {name} = pg.State() in the class"
                )
            elif name in self._options:
                self._assign(name, value)
            elif name.startswith("_") or isinstance(getattr(type(self), name, None), property):
                object.__setattr__(self, name, value)
            else:
                raise AttributeError(
                    f"{type(self).__name__} has no option {name} to assign to."
                    + checks.suggestion(name, self._options)
                )


def options_of(kind: type[Configurable]) -> dict[str, Option]:
    """Those that are given by name."""
    return {name: option for name, option in kind._options.items() if not option.positional}
