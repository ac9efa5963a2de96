#!/usr/bin/env bash
# Run from the bundle: tests and times thaw on this node's first GPU, within ten minutes. It makes
# its own data, about 15 GB, under $TMPDIR. The full logs go to LOG_FOLDER.
# With --rehearse, it runs the benchmarks on the CPU with a hundredth of the particles.
# shellcheck disable=SC2317  # The functions are called through step.
set -uo pipefail
export LC_ALL=C
export CUDA_DEVICE_ORDER=PCI_BUS_ID  # As nvidia-smi numbers the GPUs.

device=0 divisor=1
if [[ ${1-} == --rehearse ]]; then device=cpu divisor=100 && shift; fi
(($# == 1)) || { echo "usage: $0 [--rehearse] LOG_FOLDER" >&2; exit 2; }
here=$(dirname "$(realpath "$0")")
logs=$(realpath --canonicalize-missing "$1")
mkdir -p "$logs" && work=$(mktemp -d) && cd "$work" || exit 1
trap 'jobs -p | xargs --no-run-if-empty kill 2>/dev/null; wait; rm -rf "$work"' EXIT
PATH=$here/bin:$here/tests:$PATH:/usr/local/cuda/bin
# Where the toolkit puts its libraries, in case the loader has not been told.
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/cuda/lib64

deadline=570
failures=0
results=()

# Runs a command until the current step's time is up.
limited() {
  ((step_end > SECONDS)) || return 124
  timeout --kill-after 5 $((step_end - SECONDS)) "$@"
}

# step NAME SECONDS COMMAND...: logs it, and keeps for the summary its lines that start with "> ".
step() {
  local name=$1 start=$SECONDS outcome=ok
  step_end=$((SECONDS + $2 < deadline ? SECONDS + $2 : deadline))
  shift 2
  echo "== $name"
  "$@" >"$logs/$name.log" 2>&1
  case $? in
    0) ;;
    77) outcome="skipped: $(tail -n 1 "$logs/$name.log")" ;;
    124 | 137) outcome="FAILED: out of time" ;;
    *) outcome=FAILED ;;
  esac
  if [[ $outcome == FAILED* ]]; then ((++failures)) && tail -n 15 "$logs/$name.log"; fi
  results+=("$name, $((SECONDS - start)) s: $outcome")
  mapfile -t -O "${#results[@]}" results < <(sed -n 's/^> /    /p' "$logs/$name.log")
}

keep() { sed 's/^/> /'; }

needs_gpu() {
  [[ $device != cpu ]] || { echo "this is a rehearsal" && return 77; }
  (($# == 0)) || command -v "$1" || { echo "$1 is not installed" && return 77; }
}

# simulate FOLDER COUNT BOX PIXEL_SIZE [FLAG...], like cryo-BIFE's Hsp90 experiment.
simulate() {
  limited thaw simulate --out "$1" --count $((($2 + divisor - 1) / divisor)) --box "$3" \
    --pixel-size "$4" --snr 0.001 0.1 --models models/*.txt --populations "${populations[@]}" \
    --device cpu "${@:5}"
}

# score FOLDER DEVICE: times the whole command, and scores its result against the truth.
score() {
  local start=$EPOCHREALTIME out=$1-$2
  limited thaw likelihood --particles "$1/particles.star" --models models/*.txt --device "$2" \
    --out "$out" || return
  awk -F, -v start="$start" -v end="$EPOCHREALTIME" -v device="$2" 'NR > 1 { count += $5 } END {
    printf "> %d particles on device %s: %.2f s, %.0f a second\n", count, device, end - start,
      count / (end - start) }' "$1/truth.csv"
  cat "$out/summary.json"
  recovery_bench "$1/truth.star" "$out/log_likelihood.npy" | keep &&
    limited thaw sample --log-likelihood "$out/log_likelihood.npy" --device cpu --out "$out/profile" &&
    "$here/compare_profile.sh" "$1/truth.csv" "$out/profile/profile.csv" | tail -n 1 | keep
}

self_test() {
  [[ $device == cpu ]] || nvidia-smi
  limited thaw-worker --self-test --device "$device" | keep
}

parity() {
  local test status=0
  # Only the tests of a device: the rest have no more to say here than in CI.
  for test in "$here"/tests/*_test; do
    [[ $test == */stream_gpu_test ]] ||
      limited "$test" --gtest_filter="*/${device/#0/gpu0}" || status=$?
  done
  [[ $device == cpu ]] || limited stream_gpu_test || status=$?
  return "$status"
}

sanitize() {
  needs_gpu compute-sanitizer || return
  limited compute-sanitizer --tool "$1" --error-exitcode 1 parity_test --gtest_filter='*/gpu0'
}

main_job() {
  simulate main 13333 128 2.2 && score main "$device" || return
  [[ $device == cpu ]] || score main cpu
}

large_job() {
  [[ $device == cpu ]] && { score large cpu; return; }
  local first_visible=${CUDA_VISIBLE_DEVICES:-0} status
  nvidia-smi --id="${first_visible%%,*}" --query-gpu=memory.used --format=csv,noheader,nounits \
    --loop-ms=100 >memory &
  score large "$device"
  status=$?
  kill $! && wait $!
  awk '$1 > most { most = $1 } END { printf "> Peak GPU memory: %.1f GB\n", most * 1.048576e-3 }' memory
  return "$status"
}

# The kernels that take longest, and how near each comes to the card's two ceilings.
kernels() {
  needs_gpu ncu || return
  local busy=throughput.avg.pct_of_peak_sustained_elapsed
  simulate small 1000 128 2.2 || return
  limited ncu --target-processes all --clock-control none --launch-count 1500 --csv \
    --print-units base --log-file kernels.csv \
    --metrics "gpu__time_duration.sum,sm__$busy,gpu__compute_memory_$busy" \
    thaw likelihood --particles small/particles.star --models models/*.txt --device "$device" \
    --out profiled || return
  awk -F '","' '
    /^"ID"/ { for (i = 1; i <= NF; ++i) column[$i] = i; next }
    /^"/ {
      launch = $1; name[launch] = $column["Kernel Name"]; sub(/\(.*/, "", name[launch])
      value = $NF; gsub(/[,"]/, "", value)
      measured[launch, substr($column["Metric Name"], 1, 6)] = value
    }
    END {
      for (launch in name) {
        kernel = name[launch]; time = measured[launch, "gpu__t"]; total += time; times[kernel] += time
        arithmetic[kernel] += time * measured[launch, "sm__th"]
        memory[kernel] += time * measured[launch, "gpu__c"]
      }
      if (total == 0) exit 1
      for (kernel in times) {
        printf "%5.1f%% of the time, at %.0f%% of arithmetic and %.0f%% of bandwidth: %s\n",
          100 * times[kernel] / total, arithmetic[kernel] / times[kernel],
          memory[kernel] / times[kernel], kernel
      }
    }' kernels.csv | sort -rn | sed -n 1,6p | keep
}

mapfile -t populations < <("$here/hinge.sh" models 20 1330 19)
step self-test 60 self_test
step parity 40 parity
step main-job 90 main_job
step simulate-large 180 simulate large 100000 256 1.1 --float16
step large-job 150 large_job
for tool in memcheck racecheck synccheck initcheck; do step "$tool" 30 sanitize "$tool"; done
step kernels 90 kernels

echo
printf '%s\n' "${results[@]}" | tee "$logs/summary.txt"
exit $((failures > 0))
