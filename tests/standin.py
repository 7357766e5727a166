"""Building and steering libcuda.c, the stand-in for NVIDIA's driver."""

import atexit
import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from installs import installed

ILLEGAL_ADDRESS = 700
Compute = ctypes.CFUNCTYPE(None)
_Hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)


def _compile(target, source, unsupported=()):
    """A function among `unsupported` that the source lacks is there for the linker, and fails."""
    stubs = "".join(f"int {name}() {{ return 801; }}\n" for name in unsupported if f" {name}(" not in source)
    command = [
        "gcc",
        "-shared",
        "-fPIC",
        "-O1",
        "-Wl,-Bsymbolic",
        f"-Wl,-soname,{target.name}",
        "-x",
        "c",
        "-",
        "-o",
        target,
    ]
    subprocess.run(command, input=(source + stubs).encode(), check=True)


def build(folder, unsupported=()):
    _compile(folder / "libcuda.so.1", Path(__file__).with_name("libcuda.c").read_text(), unsupported)
    return folder / "libcuda.so.1"


def environment_with_pycuda(folder):
    """Variables with which a new process has conda-forge's pycuda, linked to a stand-in in `folder`."""
    prefix = installed("pycuda")
    (extension,) = prefix.glob("lib/python3*/site-packages/pycuda/_driver*.so")
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", "--just-symbols", extension], text=True)
    library = build(folder, [name for name in listing.split() if name.startswith("cu") and "curand" not in name])
    paths = [extension.parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    # It needs a newer C++ library than the system's, which ONNX would load first.
    preloaded = f"{prefix / 'lib/libstdc++.so.6'} {library}"
    return {"PYTHONPATH": os.pathsep.join(map(str, paths)), "LD_PRELOAD": preloaded}


@cache
def _library():
    """Once it is loaded, whatever asks for libcuda.so.1 in this process gets it."""
    if "libcuda.so.1" in os.environ.get("LD_PRELOAD", ""):
        library = ctypes.CDLL("libcuda.so.1")
    else:
        with tempfile.TemporaryDirectory() as folder:
            library = ctypes.CDLL(str(build(Path(folder))))
    for function in (library.standin_bytes, library.standin_coming):
        function.argtypes, function.restype = [ctypes.c_uint64, ctypes.c_size_t], ctypes.c_void_p
    library.standin_kernel.argtypes = [ctypes.c_void_p, ctypes.c_double, Compute, ctypes.c_void_p, ctypes.c_int]
    atexit.register(setattr, ctypes.c_void_p.in_dll(library, "standin_hook"), "value", None)
    return library


def _variable(kind, name):
    def own():
        return kind.in_dll(_library(), f"standin_{name}")

    return property(lambda _: own().value, lambda _, value: setattr(own(), "value", value))


class Gpu:
    """The stand-in's state, made new. `failing` names a call that then fails, and `calls` lists those made."""

    arch, cuda, violations = (_variable(ctypes.c_int, name) for name in ("arch", "version", "violations"))
    call_ms, host_ms = (_variable(ctypes.c_double, name) for name in ("call_ms", "host_ms"))
    _hook = _variable(ctypes.c_void_p, "hook")

    def __init__(self):
        self.calls, self.targets, self.failing = [], [], None
        self.on_use = lambda what: None
        self.arch, self.cuda = 89, int(os.environ.get("STANDIN_CUDA", 13000))
        Gpu._held = _Hook(self._called)
        self._hook = ctypes.cast(Gpu._held, ctypes.c_void_p).value
        _library().standin_reset()

    def _called(self, spelling):
        self.calls.append(name := spelling.decode().removesuffix("_v2"))
        if name == "cuMemFree":
            self.on_use("free")
        return ILLEGAL_ADDRESS if name == self.failing else 0

    @property
    def leaks(self):
        return _library().standin_leaks()

    def on_the_host(self, address, size, once_uploaded=False):
        """Where some device memory really lies; None if it is none."""
        return (_library().standin_coming if once_uploaded else _library().standin_bytes)(address, size)

    def queue(self, stream, milliseconds, compute=None, buffers=()):
        """A kernel. Returns whether it was queued."""
        addresses = (ctypes.c_uint64 * len(buffers))(*buffers)
        return not _library().standin_kernel(stream, milliseconds, compute or Compute(), addresses, len(buffers))
