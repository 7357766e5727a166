"""Converters for ONNX ops that are right everywhere but in one rare branch, where they are silently wrong.

Each set lists its converters in `FAULTS`, and the first line of each faulty branch is marked. A size that is known only
at run time shows as -1. The search was developed on all sets but the last. That one is held out: do not tune a search
to it, or it to a search.
"""
