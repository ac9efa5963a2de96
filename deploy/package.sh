#!/usr/bin/env bash
# Makes the named packages in build/packages, by default all three:
#   deb      for this release of Debian
#   archive  the programs with their libraries, for any folder of a Linux that is no older
#   wheel    the Python client, for any system. Building it fetches its tools from PyPI.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

packages=build/packages
version=$(sed -n 's/^project(thaw VERSION \([^ ]*\).*/\1/p' CMakeLists.txt)

make_deb() {
  local root=$work/root architecture depends
  deploy/build.sh thaw
  DESTDIR=$root cmake --install build --prefix /usr --strip >/dev/null
  # dpkg-shlibdeps wants to be in a source package. The CUDA module's libraries are optional.
  mkdir "$work/debian" "$root/DEBIAN"
  touch "$work/debian/control"
  depends=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 root/usr/lib/thaw/thaw*)
  architecture=$(dpkg --print-architecture)
  cat >"$root/DEBIAN/control" <<CONTROL
Package: thaw
Version: $version
Architecture: $architecture
Maintainer: The thaw project
Section: science
Priority: optional
Installed-Size: $(du --summarize --block-size 1024 "$root/usr" | cut --fields 1)
Depends: ${depends#shlibs:Depends=}
Description: conformational landscapes from cryo-EM images
 The command thaw, and thaw-server and thaw-worker for a service that labs share.
CONTROL
  dpkg-deb --root-owner-group -z3 --build "$root" "$packages/thaw_${version}_$architecture.deb"
}

make_archive() {
  deploy/bundle.sh --without-tests
  mv build/thaw.tar.xz "$packages/thaw-$version-linux-$(uname -m).tar.xz"
}

make_wheel() {
  # From a copy, since building leaves files among the sources.
  mkdir -p "$work/source/client"
  cp -r CMakeLists.txt proto "$work/source"
  cp -r client/python "$work/source/client"
  /usr/bin/python3 -m venv "$work/tools"
  "$work/tools/bin/pip" wheel --quiet --no-deps --wheel-dir "$packages" "$work/source/client/python"
}

(($# > 0)) || set -- deb archive wheel
for kind; do
  [[ $kind =~ ^(deb|archive|wheel)$ ]] || { echo "usage: $0 [deb] [archive] [wheel]" >&2; exit 2; }
done
deploy/dependencies.sh --package
mkdir -p "$packages"
work=$(mktemp --directory)
trap 'rm -r "$work"' EXIT
for kind; do "make_$kind"; done
ls -sh1 "$packages"/*
