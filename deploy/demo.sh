#!/usr/bin/env bash
# Installs what is missing, builds thaw, and recovers a known profile from simulated particles.
# Everything it makes goes to build/demo.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/build.sh thaw thaw-server thaw-worker

demo=build/demo
rm -rf "$demo"
mapfile -t populations < <(deploy/hinge.sh "$demo/models" 12 120 45)

# Shows a command and runs it. The pattern is expanded only for the latter.
thaw() {
  printf '\n$ build/bin/thaw %s --models %s\n' "$*" "$demo/models/*.txt"
  build/bin/thaw "$@" --models "$demo"/models/*.txt
}
thaw simulate --out "$demo/simulated" --count 2000 --box 48 --pixel-size 3 --snr 0.2 \
  --defocus 0.6 1.8 --populations "${populations[@]}"
thaw free-energy --out "$demo/result" --particles "$demo/simulated/particles.star"
echo
deploy/compare_profile.sh "$demo/simulated/truth.csv" "$demo/result/profile.csv"
echo
echo "Open the report in a browser: file://$PWD/$demo/result/report.html"
