#!/bin/sh
# build.sh BINARY FOLDER [NATIVE]
# Packs a built perfns-user into a .deb and a tarball in FOLDER. It needs no root. If BINARY is for
# another processor, NATIVE is one that runs here.
set -eu
umask 022
binary=$(realpath "$1")
native=$(realpath "${3:-$1}")
mkdir -p "$2"
output=$(realpath "$2")
cd "$(dirname "$0")"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
version=$("$native" --version | cut -d ' ' -f 2)
case $(LC_ALL=C readelf --file-header "$binary") in
*AArch64*) machine=aarch64 architecture=arm64 ;;
*) machine=x86_64 architecture=amd64 ;;
esac
glibc=$(readelf --version-info "$binary" | grep -o 'GLIBC_[0-9.]*' | sort --version-sort | tail -n 1)

# The tarball is a prefix, such as /usr/local. The .deb has the same files in /usr.
name=perfns-$version-$machine-linux
prefix=$stage/$name
docs=$prefix/share/doc/perfns
install -D --strip --strip-program "$machine-linux-gnu-strip" "$binary" "$prefix/bin/perfns-user"
install -D -m 644 -t "$docs" ../LICENSE-*
cat ../LICENSE-MIT ../LICENSE-APACHE >"$docs/copyright"
for page in ../README.md ../docs; do
    [ ! -e "$page" ] || cp -r --no-preserve=mode "$page" "$docs"
done
install -D -m 644 -t "$docs/examples" agent.toml
cp -r --no-preserve=mode kubernetes scrape "$docs/examples"
install -D -m 644 -t "$prefix/lib/systemd/system" perfns.service
"$native" man-pages "$prefix/share/man/man1"
gzip -9n "$prefix"/share/man/man1/*

completions() {
    mkdir -p "$prefix/share/$2"
    "$native" completions "$1" >"$prefix/share/$2/$3"
}
completions bash bash-completion/completions perfns-user
completions fish fish/vendor_completions.d perfns-user.fish
completions zsh zsh/site-functions _perfns-user

deb=$stage/deb
mkdir -p "$deb/DEBIAN"
cp -r "$prefix" "$deb/usr"
mv "$deb/usr/share/zsh/site-functions" "$deb/usr/share/zsh/vendor-completions"
install -D -m 644 agent.toml "$deb/etc/perfns/agent.toml"
install -m 644 debian/conffiles "$deb/DEBIAN"
install debian/postinst debian/prerm "$deb/DEBIAN"
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/" \
    -e "s/@KIBIBYTES@/$(du -sk "$deb" | cut -f 1)/; s/@GLIBC@/${glibc#*_}/" \
    debian/control >"$deb/DEBIAN/control"
dpkg-deb --root-owner-group -Zgzip --build "$deb" "$output"

sed -i 's|/usr/bin/perfns-user|/usr/local/bin/perfns-user|' "$prefix/lib/systemd/system/perfns.service"
tar -C "$stage" --owner 0 --group 0 --sort name -czf "$output/$name.tar.gz" "$name"
echo "built $output/$name.tar.gz"
