#!/usr/bin/env bash
# Installs the Debian 12 packages that are missing for building, testing and trying thaw.
# With --lint, also the formatters and linters; with --package, what making packages needs.
# Needs root or sudo only if something is missing.
set -euo pipefail

packages=(
  # Building
  ccache cmake g++ make mold ninja-build pkg-config protobuf-compiler protobuf-compiler-grpc
  # The service
  libabsl-dev libcli11-dev libgrpc++-dev libprotobuf-dev libspdlog-dev libsqlite3-dev
  libcpp-httplib-dev libsqlitecpp-dev libssl-dev libtomlplusplus-dev nlohmann-json3-dev
  # Computation
  libdnnl-dev libeigen3-dev libfftw3-dev libhwy-dev
  # Files and reports
  gemmi-dev libjs-vega liblz4-dev libpng-dev libtiff-dev tao-pegtl-dev zlib1g-dev
  # The Python client
  python3-grpcio python3-protobuf python3-tqdm
  # Tests and benchmarks
  libbenchmark-dev libgmock-dev libgtest-dev libre2-dev openssl python3 python3-numpy
)
case "${1-}" in
  "") ;;
  --lint) packages+=(clang-format-19 clang-tidy-22 git jq libomp-22-dev mypy python3-venv shellcheck) ;;
  --package) packages+=(binutils dpkg-dev patchelf python3-venv xz-utils) ;;
  *) echo "usage: $0 [--lint | --package]" >&2; exit 2 ;;
esac

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian. Install the equivalents of these packages, then build with" >&2
  echo "cmake --preset release && cmake --build build: ${packages[*]}" >&2
  exit 1
fi

missing=()
for package in "${packages[@]}"; do
  dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null |
    grep -x installed >/dev/null || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Ask an administrator to run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -qq --yes --no-install-recommends -o Dpkg::Use-Pty=0 "${missing[@]}"
