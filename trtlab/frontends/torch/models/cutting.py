"""Parts of a record: some of its steps alone, or all but some."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from trtlab.core.dtypes import Feed
from trtlab.core.model import CORNERS, ModelParts, corner_places
from trtlab.frontends.torch.models.record import Record, Step, Value, copy_step, ref

Ranges = dict[str, list[int]]


def as_an_input(value: Value, parts: ModelParts, ranges: Ranges) -> Value:
    """With the sizes that it takes over the profile, whose ranges are added to `ranges`."""
    shapes, opt = parts.survey.tensors[value.name].shapes, corner_places(parts.points)[CORNERS[1]]
    dims: list[int | str] = []
    for axis, sizes in enumerate(zip(*shapes.values(), strict=True)):
        if len(set(sizes)) == 1:
            dims.append(sizes[0])
        else:
            dims.append(name := "size_" + "_".join(map(str, sizes)))
            ranges[name] = [min(sizes), shapes[opt][axis] if opt in shapes else max(sizes), max(sizes)]
    return replace(value, dims=dims)


def alone(
    record: Record, steps: Sequence[Step], outputs: Sequence[str], values: Feed, inputs: Mapping[str, Value]
) -> Record:
    """`values` has all that the steps read from outside. What is not among `inputs` becomes a weight or a number."""
    arguments = {name: array.item() for name, array in values.items() if record.values[name].dims is None}
    weights = {name: array for name, array in values.items() if name not in inputs and name not in arguments}
    # In the model, what such a step writes to is no input.
    written = dict.fromkeys(step.reads[0] for step in steps if step.effect == "write" and step.reads[0] in values)
    copies = [copy_step(record.values[name], f"{name}/written") for name in written]
    arguments |= {name: ref(f"{name}/written") for name in written}
    kept = [step.with_arguments(lambda argument: arguments.get(argument.get("ref", ""), argument)) for step in steps]
    return Record(list(inputs.values()), [*copies, *kept], list(outputs), weights)


def all_but(record: Record, nodes: Collection[str], parts: ModelParts, data: set[str]) -> Record | None:
    """What the steps gave becomes inputs, and what they read becomes outputs. None if nothing is left to compute.

    A step goes too if it reads a value that is complex, or of which the survey knows no shape, or which
    lacks a write.
    """
    seen, ranges = parts.survey.tensors, dict(record.ranges)
    inputs, steps, outputs, lost = list(record.inputs), list[Step](), list[str](), set[str]()
    computed: set[str] = set()
    unlinked: set[str] = set()  # views that have become inputs, so that a write to them misses their tensor
    for step in record.steps:
        gives_numbers = any(value.dims is None for value in step.gives)
        is_in_vain = step.effect == "write" and step.reads[0] in unlinked
        stays = (step.name not in nodes or gives_numbers) and lost.isdisjoint(step.reads) and not is_in_vain
        if step.effect and step.reads and (step.reads[0] in unlinked or (step.effect == "view" and not stays)):
            unlinked.update(value.name for value in step.gives)
        # Complex values may lead to a step that goes, and can't be outputs. So what leads to them is one.
        ends_here = not stays or any(value.is_complex for value in step.gives)
        for name in step.reads if ends_here else ():
            is_inner = name in computed and name in data and name not in record.outputs
            # Only what may still change is copied, since Torch-TensorRT can refuse a copy that is alone in its block.
            output = f"{name}/output" if name in record.overwritten else name
            if is_inner and record.values[name].is_a_real_tensor and output not in outputs:
                steps += [copy_step(record.values[name], output)] if output != name else []
                outputs.append(output)
        if stays:
            steps.append(step)
            computed.update(value.name for value in step.gives)
            continue
        if is_in_vain:
            root = record.roots[step.reads[0]]
            lost.update(name for name in (root, *computed, *unlinked) if record.roots[name] == root)
        for value in step.gives:
            if not value.is_a_real_tensor or value.name not in seen or seen[value.name].dims is None:
                lost.add(value.name)
                continue
            inputs.append(as_an_input(value, parts, ranges))
            if step.effect == "write" and step.reads[0] not in lost:
                steps.append(
                    Step(
                        f"{step.name}/write",
                        "aten.copy_.default",
                        [step.args[0], ref(value.name)],
                        {},
                        [None],
                        effect="write",
                    )
                )
    computed -= lost
    outputs = [*(name for name in record.outputs if name in computed), *outputs]
    return replace(record, inputs=inputs, steps=steps, outputs=outputs, ranges=ranges) if outputs else None
