"""What a machine can do with one edition of TensorRT."""

from dataclasses import dataclass

DEPTHS = ("convert", "build", "run")
EDITIONS = {"tensorrt": "TensorRT", "rtx": "TensorRT-RTX"}
DRIVERS = ("cuda-bindings", "pycuda")


@dataclass(frozen=True)
class Environment:
    edition: str
    version: str
    deepest: str
    obstacle: str  # why no deeper; empty at depth run
    driver: str
    gpu: str | None
    gpu_arch: str | None
    gpu_count: int
    cuda: str | None
    archs: list[str]  # those that it can build for
    builder_flags: list[str]
    packages: dict[str, str]
    caveat: str = ""

    @property
    def title(self) -> str:
        return f"{EDITIONS[self.edition]} {self.version}"
