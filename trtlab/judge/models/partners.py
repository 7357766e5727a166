"""Which tensors of a model are judged as outputs, and which tensor of the truth each is held to."""

from trtlab.core.graph import Node, NodeGraph, Role


def output_partners(own: NodeGraph, other: NodeGraph) -> dict[str, str]:
    """Outputs go by name where the truth has them all, and otherwise by position."""
    partners = own.outputs if set(own.outputs) <= set(other.outputs) else other.outputs
    return dict(zip(own.outputs, partners, strict=True))


def selections(own: NodeGraph, other: NodeGraph) -> dict[Node, Node]:
    """The plugins that choose among their inputs, such as the best boxes, each with its twin in the truth.

    The least rounding may change such a choice, so what is judged is the inputs.
    """
    outputs, twins = output_partners(own, other), dict[Node, Node]()
    for node in (node for node in own.nodes if node.role is Role.SELECTING_PLUGIN):
        givers = (other.producers.get(outputs.get(name, name)) for name in node.outputs)
        for twin in filter(None, [other.named.get(node.name), *givers]):
            if (twin.op, len(twin.inputs)) == (node.op, len(node.inputs)):
                twins.setdefault(node, twin)
    return twins


def selected_from(own: NodeGraph, other: NodeGraph) -> dict[str, str]:
    """The computed inputs of those plugins, each with its partner."""
    return {
        name: partner
        for node, twin in selections(own, other).items()
        for name, partner in zip(node.inputs, twin.inputs, strict=True)
        if name in own.data and name in own.producers
    }


def after_selections(own: NodeGraph, other: NodeGraph) -> set[str]:
    return own.downstream(name for node in selections(own, other) for name in node.outputs)


def steady_partners(own: NodeGraph, other: NodeGraph) -> dict[str, str]:
    """What to compare where one model is simply run beside the other: the outputs, or what they are selected from."""
    chosen = after_selections(own, other)
    partners = output_partners(own, other) | selected_from(own, other)
    return {name: partner for name, partner in partners.items() if name not in chosen}
