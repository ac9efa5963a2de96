#!/usr/bin/env bash
# Writes a path of bead models to simulate from: two arms of three lobes, of which one swings.
# Prints a weight for each model, for --populations: two wells, about 1 kT apart.
set -euo pipefail
(($# == 4)) || { echo "usage: $0 FOLDER MODELS RESIDUES SWING_DEGREES" >&2; exit 2; }

mkdir -p "$1"
FOLDER=$1 LC_ALL=C awk -v models="$2" -v residues="$3" -v swing="$4" '
  # Between -1 and 1. Each awk has another rand().
  function random() { state = state * 48271 % 2147483647; return state / 1073741823.5 - 1 }
  BEGIN {
    state = 12345
    split("0.26 0.33 0.41 0.37 0.35 0.28", share)
    for (lobe = 0; lobe < 6; ++lobe) {
      count = int(share[lobe + 1] * residues / 2)
      radius = (32 * count) ^ (1 / 3)  # A residue fills 135 cubic angstroms.
      along = (0.2 + 0.31 * (lobe % 3)) * 13 * residues ^ (1 / 3)
      aside = 0.3 * radius * random(); above = 0.3 * radius * random()
      stretch = 1 + 0.25 * random()
      for (i = 0; i < count; ++i) {
        do { a = random(); b = random(); c = random() } while (a * a + b * b + c * c > 1)
        x[++beads] = aside + a * radius * stretch
        y[beads] = above + b * radius / stretch
        z[beads] = along + c * radius
        moves[beads] = lobe >= 3
      }
    }
    for (model = 0; model < models; ++model) {
      s = model / (models - 1)
      file = sprintf("%s/%03d.txt", ENVIRON["FOLDER"], model)
      centre_x = centre_z = 0
      for (i = 1; i <= beads; ++i) {
        angle = (moves[i] ? 14 + swing * s : -14) * atan2(0, -1) / 180
        centre_x += (turned_x[i] = x[i] * cos(angle) + z[i] * sin(angle)) / beads
        centre_z += (turned_z[i] = z[i] * cos(angle) - x[i] * sin(angle)) / beads
      }
      for (i = 1; i <= beads; ++i) {
        printf "%.3f %.3f %.3f 3.2 1\n", turned_x[i] - centre_x, y[i], turned_z[i] - centre_z > file
      }
      close(file)
      printf "%.5f\n", exp(-(19 * s - 6) ^ 2 / 8) + exp(-(19 * s - 15) ^ 2 / 18) / 3 + 0.01
    }
  }'
