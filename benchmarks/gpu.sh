#!/usr/bin/env bash
# Run everything that needs a GPU, with the packages that are already installed: bash benchmarks/gpu.sh [DATA_DIR]
# DATA_DIR is the directory that holds MNIST. Each step has a timeout, and a failed step does not stop the others.
set -u
data_directory=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" XLA_PYTHON_CLIENT_PREALLOCATE=false
output_directory=runs/gpu/$(date +%Y%m%d-%H%M%S)
exit_status=0

run_step() { # TIMEOUT_SECONDS COMMAND...
    echo "== ${*:2}"
    timeout --kill-after=2 "$@" || { echo "FAILED ($?): ${*:2}"; exit_status=1; }
}

python -c "import torch; print(torch.__version__, torch.cuda.get_device_name())" || exit 2
run_step 600 python -m pytest -q -m gpu -p no:benchmark
for task in digits glyphs xor parity symmetry sine sequence; do
    run_step 60 python train.py "$task" --device cuda --out "$output_directory/$task"
done
run_step 90 python train.py data/teas.csv --device cuda --out "$output_directory/teas"
run_step 120 python train.py noise --device cuda --out "$output_directory/noise"
run_step 60 python -m bp_torch denoise data/noisy.png --device cuda --out "$output_directory/denoised"
run_step 120 python train.py numbers --epochs 20 --device cuda --out "$output_directory/numbers"
run_step 60 python -m bp_torch read data/numbers.jpg --device cuda
run_step 600 python benchmarks/gpu.py ${data_directory:+--data-dir "$data_directory"}
run_step 120 python benchmarks/studies.py --device cuda
exit $exit_status
