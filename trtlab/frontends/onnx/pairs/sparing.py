"""Choosing the fewest pairs to take out of a model."""

from collections.abc import Callable, Collection

from trtlab.frontends.onnx.pairs.finding import PairNodes

_MOST_PUT_BACK = 16  # each try is an evaluation
_NO_KERNEL = 0.5  # what a pair is worth that gives none, in kernels
_HUGE = 1e6  # stands for an infinite cost


def with_dependents(chosen: Collection[str], pairs: Collection[PairNodes]) -> set[str]:
    """A product runs in float once one of its operands does. A pair that then serves none only costs accuracy."""
    in_float = {product for pair in pairs if pair.name in chosen for product, _ in pair.products}
    idle = (pair for pair in pairs if pair.products and all(product in in_float for product, _ in pair.products))
    return {*chosen, *(pair.name for pair in idle)}


def fewest_to_take_out(
    pairs: Collection[PairNodes], costs: dict[str, float], is_within: Callable[[set[str]], bool]
) -> set[str]:
    """`is_within` tells whether the model is accurate enough without some pairs. All go if nothing less will do.

    Pairs go in the order of what each gains for the kernels that it costs. Then each is put back if it can be.
    """
    order = _by_gain(pairs, costs)
    too_few, enough = 0, 1
    while enough < len(order) and not is_within(with_dependents(order[:enough], pairs)):
        too_few, enough = enough, min(2 * enough, len(order))
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if is_within(with_dependents(order[:middle], pairs)) else (middle, enough)
    chosen = order[:enough]
    for name in reversed(order[: enough - 1][-_MOST_PUT_BACK:]):
        if is_within(with_dependents(fewer := [own for own in chosen if own != name], pairs)):
            chosen = fewer
    return with_dependents(chosen, pairs)


def _by_gain(pairs: Collection[PairNodes], costs: dict[str, float]) -> list[str]:
    order: list[str] = []

    def gain(pair: PairNodes) -> float:
        freed = with_dependents([*order, pair.name], pairs) - gone
        lost = {product for product, _ in pair.products} - in_float
        return sum(min(costs.get(name, 0), _HUGE) ** 2 for name in freed) / max(len(lost), _NO_KERNEL)

    while True:
        gone = with_dependents(order, pairs)
        in_float = {product for pair in pairs if pair.name in gone for product, _ in pair.products}
        if not (left := [pair for pair in pairs if pair.name not in gone]):
            return order
        order.append(max(left, key=gain).name)
