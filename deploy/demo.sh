#!/usr/bin/env bash
# Installs what is missing, builds thaw, and recovers a known profile from simulated particles.
# Everything it makes goes to build/demo.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/build.sh thaw thaw-server thaw-worker

demo=build/demo
python=/usr/bin/python3 # The one that Debian's NumPy belongs to.
rm -rf "$demo"
echo
"$python" deploy/demo.py simulate "$demo"
echo
echo "\$ build/bin/thaw free-energy --particles $demo/particles.star --models $demo/model_*.mrc" \
  "--out $demo/result"
build/bin/thaw free-energy --particles "$demo/particles.star" --models "$demo"/model_*.mrc \
  --out "$demo/result"
echo
"$python" deploy/demo.py compare "$demo"
echo
echo "Open the report in a browser: file://$PWD/$demo/result/report.html"
