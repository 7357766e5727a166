"""scan_model on all-MiniLM-L6-v2, from Hugging Face: time, and the memory of all processes together."""

import threading
import time
from contextlib import suppress

import psutil
from huggingface_hub import hf_hub_download

import trtlab


def watch(peaks):
    me = psutil.Process()
    while True:
        with suppress(psutil.Error):
            peaks.append(sum(each.memory_info().rss for each in (me, *me.children(recursive=True))))
        time.sleep(0.1)


def main():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    peaks = []
    threading.Thread(target=watch, args=(peaks,), daemon=True).start()
    began = time.perf_counter()
    run = trtlab.scan_model(path, progress=False)
    print(run, run.explain(), sep="\n")
    nodes = sum(map(len, run.frame.nodes))
    print(f"{nodes} nodes besides constants: {time.perf_counter() - began:.1f} s, peak {max(peaks) / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
