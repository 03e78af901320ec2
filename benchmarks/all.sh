#!/usr/bin/env bash
# Print every figure of docs/benchmarks.md as Markdown tables: bash benchmarks/all.sh DIRECTORY
# docs/benchmarks.md lists the contents of DIRECTORY and the packages to install.
set -eu
data_directory=${1:?usage: all.sh DIRECTORY, where DIRECTORY contains the public datasets}
script_directory=$(dirname "$0")
for script in training loaders levenberg_marquardt rules studies interfaces seeds small_tables; do
    python "$script_directory/$script.py"
done
for script in characters tables proben1 denoising reading; do
    python "$script_directory/$script.py" "$data_directory"
done
