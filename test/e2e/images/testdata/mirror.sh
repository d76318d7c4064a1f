#!/bin/bash
# Fills the folder $1 with a small package for each package manager, some downloads and two Git repositories.
# $2 is the address at which that folder is served.
set -euo pipefail
out=$1 url=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p "$out"/{files,go/example.test/greet/@v,npm,pypi/greet,debian,git}

# put writes its input to a file, with the folders above it.
put() { install -D -m "${2:-644}" /dev/stdin "$1"; }

echo 'an agent' >"$out/files/agent.jar"
printf '#!/bin/sh\necho a tool\n' | put tool/bin/tool 755
tar -czf "$out/files/tool-amd64.tar.gz" tool
touch -d 2020-01-01T00:00:00Z "$out"/files/*

module=example.test/greet@v1.0.0 versions=$out/go/example.test/greet/@v
echo 'module example.test/greet' | tee "$versions/v1.0.0.mod" | put $module/go.mod
printf 'package greet\n\nconst Text = "hello from a module"\n' | put $module/greet.go
echo '{"Version": "v1.0.0"}' >"$versions/v1.0.0.info"
python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as z:
    for name in sys.argv[2:]:
        z.write(name)' "$versions/v1.0.0.zip" $module/*

manifest='"name": "greet", "version": "1.0.0", "bin": {"greet": "index.js"}'
echo "{$manifest}" | put package/package.json
echo 'module.exports = "hello from npm";' | put package/index.js
tar -czf "$out/npm/greet-1.0.0.tgz" package
echo "{\"name\": \"greet\", \"dist-tags\": {\"latest\": \"1.0.0\"},
	\"versions\": {\"1.0.0\": {$manifest, \"dist\": {\"tarball\": \"$url/npm/greet-1.0.0.tgz\"}}}}" >"$out/npm/greet"

echo 'TEXT = "hello from a wheel"' >greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n' | put greet-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' | put greet-1.0.dist-info/WHEEL
touch greet-1.0.dist-info/RECORD
python3 -m zipfile -c "$out/pypi/greet/greet-1.0-py3-none-any.whl" greet.py greet-1.0.dist-info

printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: hi\n' | put deb/DEBIAN/control
printf '#!/bin/sh\necho hello from a package\n' | put deb/usr/bin/greet 755
dpkg-deb --build deb greet.deb >/dev/null
{
	cat deb/DEBIAN/control
	printf 'Filename: greet.deb\nSize: %s\nSHA256: %s\n' "$(stat -c %s greet.deb)" "$(sha256sum <greet.deb | cut -c1-64)"
} >"$out/debian/Packages"
mv greet.deb "$out/debian"

export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.test
commit() { git -C "$1" add --all && git -C "$1" commit --quiet --message="$2"; }
for name in library project; do
	git init --quiet --initial-branch=main $name
done
echo library >library/version
commit library first
echo 1 >project/version
echo guide | put project/docs/guide.md
commit project first
git -C project tag --message=first v1
echo 2 >project/version
git -C project -c protocol.file.allow=always submodule --quiet add ../library library
git -C project config --file .gitmodules submodule.library.url ../library.git
commit project second
for name in library project; do
	git clone --quiet --bare $name "$out/git/$name.git"
done
