#!/usr/bin/env bash
# deb.sh VERSION FILES SCRATCH DIST: a .deb with the binary and the systemd units.
set -euo pipefail
source packaging/tools.sh
version=$1 files=$2 root=$3 dist=$4

docs=$root/usr/share/doc/hermes-guard
install -D -t "$root/usr/bin" "$files/hermes-guard"
install -D -t "$docs" -m 0644 "$files"/LICENSE-*
install -m 0644 packaging/deb/copyright "$docs"

units=()
mkdir -p "$root/usr/lib/systemd/system"
for unit in conf/systemd/*; do
  units+=("${unit##*/}")
  sed 's|/usr/local/bin/|/usr/bin/|g' "$unit" >"$root/usr/lib/systemd/system/${unit##*/}"
done

# Not dpkg-shlibdeps: it answers from this machine's libraries, which are newer than the binary needs.
depends="libc6 (>= $(packaging/glibc.sh "$files/hermes-guard")), ca-certificates"
for library in $(objdump --private-headers "$files/hermes-guard" | awk '$1 == "NEEDED" { print $2 }'); do
  case $library in
    ld-linux-* | libc.so.6 | libdl.so.2 | libm.so.6 | libpthread.so.0 | librt.so.1 | libutil.so.1) ;;
    libgcc_s.so.1) depends+=", libgcc-s1 | libgcc1" ;;
    *) fail "the binary needs $library, and no package is listed for it" ;;
  esac
done

size=$(find "$root" -type f -printf '%s\n' | awk '{ kib += int(($1 + 1023) / 1024) } END { print kib }')
mkdir "$root/DEBIAN"
for file in control postinst prerm postrm; do
  sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$(dpkg --print-architecture)/" \
    -e "s/@DEPENDS@/$depends/" -e "s/@SIZE@/$size/" -e "s/@UNITS@/${units[*]}/" \
    "packaging/deb/$file" >"$root/DEBIAN/$file"
done
chmod 0755 "$root"/DEBIAN/{postinst,prerm,postrm}
(cd "$root" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)

# Some systems default to zstd, which older versions of dpkg cannot read.
dpkg-deb --root-owner-group -Zxz --build "$root" "$dist" >/dev/null
