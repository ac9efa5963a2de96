#!/usr/bin/env bash
# Prints the profile that thaw recovered from simulated particles beside the true one.
set -euo pipefail
(($# == 2)) || { echo "usage: $0 SIMULATED/truth.csv RESULT/profile.csv" >&2; exit 2; }

paste -d, "$1" "$2" | LC_ALL=C awk -F, '
  function column(value) { return int(44 * (value - least) / (most - least) + 0.5) }
  NR > 1 && $4 > 0 {  # An empty node has no finite free energy.
    s[++nodes] = $2; truth[nodes] = $3; weight[nodes] = $4
    mean[nodes] = $8; low[nodes] = $9; high[nodes] = $10
    # Only differences in free energy count, so the two are lined up by their weighted means.
    offset += ($8 - $3) * $4
  }
  END {
    for (i = 1; i <= nodes; ++i) {
      truth[i] += offset
      if (truth[i] < least) least = truth[i]
      if (low[i] < least) least = low[i]
      if (truth[i] > most) most = truth[i]
      if (high[i] > most) most = high[i]
    }
    print "Free energy in kT along the path (o recovered, --- its 90% interval, x true, * both)\n"
    print "     s   true  recovered"
    for (i = 1; i <= nodes; ++i) {
      bar = ""
      for (c = 0; c <= 44; ++c) {
        mark = c >= column(low[i]) && c <= column(high[i]) ? "-" : " "
        if (c == column(truth[i])) mark = "x"
        if (c == column(mean[i])) mark = mark == "x" ? "*" : "o"
        bar = bar mark
      }
      sub(/ +$/, "", bar)
      printf "%6.2f %6.2f %10.2f   |%s\n", s[i], truth[i], mean[i], bar
      squares += (mean[i] - truth[i]) ^ 2 * weight[i]
      inside += low[i] <= truth[i] && truth[i] <= high[i]
    }
    printf "\nThe error is %.2f kT; %d of %d true values lie in their intervals.\n",
      sqrt(squares), inside, nodes
  }'
