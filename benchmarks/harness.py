"""What the benchmarks share: arguments, side-by-side timing and tables."""

import argparse
import itertools
import platform
import statistics
import time
from pathlib import Path

import torch

from coma_torch.runtime.devices import choose_device


def arguments(description, parts):
    """The folder of faces, the device, and which parts to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder with orl/, lfw/ and london/")
    parser.add_argument("--device")
    parser.add_argument("--only", action="append", choices=[part.__name__ for part in parts])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--minutes", type=float, nargs="+", default=[5, 60], help="of hardening")
    options = parser.parse_args()
    options.device = choose_device(options.device)
    return options


def run(description, *parts):
    """Run each part with the command line's options."""
    options = arguments(description, parts)
    print(f"{machine(options.device)}\n")
    for part in parts:
        if not options.only or part.__name__ in options.only:
            print(f"### {part.__doc__.splitlines()[0]}\n")
            part(options)


def machine(device):
    """The hardware and the version of torch."""
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    cpu = names[0] if names else platform.processor()
    cpu += f" ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"
    return (
        f"{torch.cuda.get_device_name(device) + ', ' if device.type == 'cuda' else ''}{cpu}, torch {torch.__version__}"
    )


def seconds(function):
    """One call's wall time, after the device has finished."""
    time.sleep(0.15)  # the thread pool of the library before may still be spinning
    start = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(contenders, repeats):
    """Each contender's result from a warm-up call, and its median time over calls that take turns."""
    results = {name: function() for name, function in contenders.items()}
    rounds = [{name: seconds(function) for name, function in contenders.items()} for _ in range(repeats)]
    return results, {name: statistics.median(times[name] for times in rounds) for name in contenders}


def table(header, rows):
    """Print a Markdown table."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)
