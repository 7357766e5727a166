"""Choosing the min, opt and max shapes of a dynamic case."""

from collections.abc import Callable, Iterator

from trtlab.core.case import Case
from trtlab.core.dtypes import Shape
from trtlab.core.endings import InvalidCase, require
from trtlab.space.data import Operand
from trtlab.space.op import Op, Shapes
from trtlab.space.settings import ALL_AXES

ShapeCheck = Callable[[dict[str, Operand], Shapes], None]
"""Raises InvalidCase for operands that make no valid program at these shapes."""
Wish = dict[str, list[Shape]]
"""The min, opt and max shapes of some of the runtime inputs."""
_GROWTH = 3  # odd, so that an even size becomes an odd one


def profile_points(op: Op, case: Case, operands: dict[str, Operand], check_shapes: ShapeCheck) -> dict[str, Shapes]:
    """The shapes of all operands at each point to check, the main one first. Raises InvalidCase."""
    dynamic, main = case.config["dynamic"], {name: operand.shape for name, operand in operands.items()}
    op.rule(case.config, main)
    runtime = [name for name, operand in operands.items() if not operand.constant]
    if not dynamic or not runtime:
        return {"opt": main}
    if not isinstance(dynamic, dict):  # every profile would hold these shapes
        check_shapes(operands, main)
    objections = []
    for wish in _wishes(op, dynamic, main, runtime[0]):
        for low, best, high in _completions(op, case, main, runtime, wish):
            if dynamic == ALL_AXES and not all(_lies_between(low[name], best[name], high[name]) for name in runtime):
                continue
            points = {"opt": best, "min": low, "max": high}
            objection = _objection(op, case, operands, points, check_shapes)
            if objection is None:
                return points if best == main else {"given": main, **points}
            objections.append(objection)
    if not isinstance(dynamic, dict):
        return {"opt": main}
    raise InvalidCase(objections[0])


def _objection(
    op: Op, case: Case, operands: dict[str, Operand], points: dict[str, Shapes], check_shapes: ShapeCheck
) -> str | None:
    for point, shapes in points.items():
        try:
            op.rule(case.config, shapes)
            check_shapes(operands, shapes)
            if op.sizes_are_tied and not case.tensors and not isinstance(case.config["dynamic"], dict):
                _check_ties(op, case, shapes)
        except InvalidCase as error:
            return f"at the {point} shape: {error}"
    return None


def _check_ties(op: Op, case: Case, shapes: Shapes) -> None:
    derived = op.operands(case.config | {"input_shape": list(next(iter(shapes.values())))})
    require(all(operand.shape == shapes[name] for name, operand in derived.items()), "the inputs don't fit each other")


def _wishes(op: Op, dynamic: bool | str | Wish, main: Shapes, first: str) -> list[Wish]:
    """The user's profile or else profiles to try, the widest first."""
    if isinstance(dynamic, dict):
        wish = {op.operand_name(name): [tuple(shape) for shape in shapes] for name, shapes in dynamic.items()}
        for name, (low, _, high) in wish.items():
            require(_lies_between(low, main[name], high), f"the shape {main[name]} of {name} is outside its profile")
        return [wish]
    if not main[first]:
        return []
    batch, *rest = main[first]
    smallest = [min(1, batch), batch] if op.batch_may_shrink else [batch]
    batches: list[Wish] = [{first: [(size, *rest) for size in (low, batch, 2 * batch + 1)]} for low in smallest]
    if dynamic != ALL_AXES:
        return batches
    # Weights often fix the second axis or the last. A size of 1 may be there to broadcast, or to be squeezed.
    shape = main[first]
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    choices = [axes, [axis for axis in axes if axis != 1], axes[:-1], [axis for axis in axes if axis > 1], axes[-1:]]
    wider = [
        {
            first: [
                tuple(max(size + step, 2) if axis in chosen else size for axis, size in enumerate(shape))
                for step in (low, 0, _GROWTH)
            ]
        }
        for chosen in dict.fromkeys(map(tuple, filter(None, choices)))
        for low in ((-1, 0) if op.batch_may_shrink else (0,))
    ]
    return wider + batches


def _lies_between(low: Shape, shape: Shape, high: Shape) -> bool:
    return len(low) == len(shape) == len(high) and all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True))


def _completions(op: Op, case: Case, main: Shapes, runtime: list[str], wish: Wish) -> Iterator[list[Shapes]]:
    """Ways to shape the inputs that a wish leaves out, the likeliest first."""
    wished = [{name: shapes[point] for name, shapes in wish.items()} for point in range(3)]
    first = runtime[0]
    if first in wish:
        # An input that holds a parameter, as Expand's shape does, is as long as the batch only by chance.
        parameters = [name for name, operand in op.operands(case.config).items() if operand.value is not None]
        followers = [name for name in runtime[1:] if name not in parameters]
        same_batch = [main | _with_the_same_batch(main, first, followers, shapes[first]) | shapes for shapes in wished]
        derived = [main | _as_the_op_derives(op, case, runtime, shapes[first]) | shapes for shapes in wished]
        yield from [derived, same_batch] if case.config["dynamic"] == ALL_AXES else [same_batch, derived]
    yield [main | shapes for shapes in wished]


def _with_the_same_batch(main: Shapes, first: str, followers: list[str], first_shape: Shape) -> Shapes:
    batch = main[first][:1]
    return {name: first_shape[:1] + main[name][1:] for name in followers if batch and main[name][:1] == batch}


def _as_the_op_derives(op: Op, case: Case, runtime: list[str], first_shape: Shape) -> Shapes:
    try:
        derived = op.operands(case.config | {"input_shape": list(first_shape)})
    except InvalidCase:
        return {}
    return {name: derived[name].shape for name in runtime if name in derived and name not in case.tensors}
