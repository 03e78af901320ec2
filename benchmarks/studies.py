"""Compare `study` on many networks with JAX's vmap over scan: python benchmarks/studies.py [--device cuda]"""

import argparse
import importlib.util
import tempfile

import peers
import torch
from measure import measure_command, measure_epoch_seconds, print_header, print_row
from peers import LR, MOMENTUM, Workload

import bp_torch as bp

WORKLOAD = Workload((64, 30, 10), 1)


def is_jax_available(device: str) -> bool:
    """Return whether JAX is installed with a backend of the same type as `device`."""
    return bool(importlib.util.find_spec("jax")) and (peers.get_jax_backend() == "cpu") == (device == "cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    network_count = 100 if device == "cpu" else 4096
    inputs, targets = WORKLOAD.generate_data()
    print(f"\nOn {'the CPU' if device == 'cpu' else torch.cuda.get_device_name(device)}.")

    def run_study(epochs: int) -> None:
        options = {"hidden": 30, "lr": LR, "momentum": MOMENTUM, "batch_size": 1}
        bp.study(inputs, targets, epochs=epochs, seeds=network_count, device=device, **options)

    trainers = {"bp_torch": run_study}
    if is_jax_available(device):
        trainers["JAX"] = peers.build_jax_trainer(WORKLOAD, inputs, targets, network_count)
    epoch_seconds = measure_epoch_seconds(trainers, round_count=2, round_seconds=2)
    microseconds = [seconds / (network_count * len(inputs)) * 1e6 for seconds in epoch_seconds.values()]
    speedup = f"{epoch_seconds['JAX'] / epoch_seconds['bp_torch']:.1f}×" if "JAX" in epoch_seconds else ""
    print_header(f"{WORKLOAD}, µs a sample a network", *epoch_seconds, "Speedup")
    print_row([f"{network_count:,} networks", *microseconds, speedup])

    with tempfile.TemporaryDirectory() as output_directory:
        seconds, _ = measure_command("study", "glyphs", "--device", device, "--out", output_directory)
    print(f"\n`bp-torch study glyphs`: {seconds:.1f} s")


if __name__ == "__main__":
    main()
