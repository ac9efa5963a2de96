#!/usr/bin/env bash
# Makes build/thaw-bundle.tar.xz: the programs, the back end's tests and the benchmarks, with every
# library that they need except the C library and CUDA's. It runs from any folder of a Linux whose C
# library is no older than this machine's. With --without-tests it makes build/thaw.tar.xz, which has
# the programs alone, and needs no CUDA toolkit.
set -euo pipefail
cd "$(dirname "$0")/.."

most_bytes=55000000
case "${1-}" in
  "") bundle=build/thaw-bundle ;;
  --without-tests) bundle=build/thaw ;;
  *) echo "usage: $0 [--without-tests]" >&2; exit 2 ;;
esac
archive=$bundle.tar.xz

deploy/dependencies.sh --package
deploy/build.sh thaw

rm -rf "$bundle" "$archive"
mkdir -p "$bundle"/{bin,lib,licences}
cp build/bin/thaw{,-server,-worker} "$bundle/bin"
[[ ! -f build/bin/libthaw-cuda.so ]] || cp build/bin/libthaw-cuda.so "$bundle/bin"
cp -r docs CHANGELOG.md LICENSE README.md "$bundle"
if (($# == 0)); then
  [[ -f build/bin/libthaw-cuda.so ]] || { echo "The bundle needs the CUDA toolkit." >&2; exit 1; }
  deploy/build.sh all stream_gpu_test
  mkdir "$bundle/tests"
  cp build/tests/{*_bench,stream_gpu_test} "$bundle/tests"
  for test in build/tests/*_test; do
    if [[ $(patchelf --print-needed "$test") == *libthaw_emulated_module* ]]; then
      cp "$test" "$bundle/tests"
    fi
  done
  cp deploy/{check_node,compare_profile,hinge}.sh "$bundle"
fi
shopt -s nullglob

# The C library must match the machine's loader, and CUDA's libraries its driver.
theirs='^lib(c|m|mvec|dl|pthread|resolv|rt|cuda|cublas|cublasLt|cufft|nvJitLink)[.]so'
ldd "$bundle"/{bin,tests}/* | awk -v theirs="$theirs" '$2 == "=>" && $1 !~ theirs {
  sub(/^[^>]*> /, ""); sub(/ \(0x[0-9a-f]*\)$/, ""); print }' | sort -u |
  while read -r library; do
    cp "$library" "$bundle/lib"
    [[ $library != "$PWD"/* ]] || continue
    package=$(dpkg-query --search "*/$(basename "$library")" | sed -n '1s/:.*//p')
    cp "/usr/share/doc/$package/copyright" "$bundle/licences/$package"
  done

# An RPATH, unlike a RUNPATH, also serves a library's own needs, and outranks LD_LIBRARY_PATH.
strip --strip-unneeded "$bundle"/{bin,tests}/* "$bundle"/lib/libthaw*
for file in "$bundle"/{bin,tests}/* "$bundle"/lib/libthaw*; do
  patchelf --force-rpath --set-rpath "\$ORIGIN/../lib" "$file"
done

tar --create --directory build --owner 0 --group 0 "$(basename "$bundle")" | xz -T0 -3 >"$archive"
bytes=$(stat --format %s "$archive")
echo "$archive: $((bytes / 1000000)) MB"
((bytes <= most_bytes)) || { echo "That is over $((most_bytes / 1000000)) MB." >&2; exit 1; }
