//go:build corpus

package images

import (
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// TestCorpus builds every project, and compares its tree with the one that buildah builds.
func TestCorpus(t *testing.T) {
	startMirrors(t)
	publishToolchains(t)
	reference := newBuildah(t)
	for _, file := range Must(corpusFiles.ReadDir("testdata/dockerfiles"))(t) {
		name := strings.TrimSuffix(file.Name(), ".txtar")
		t.Run(name, func(t *testing.T) {
			p := loadProject(t, name)
			b := p.build(t, "1024")
			if _, feature, lacking := strings.Cut(p.comment, "no buildah: "); lacking {
				t.Log("checked, and not compared: Debian 12's buildah lacks", strings.TrimSpace(feature))
				return
			}
			withToolbox(b, "root", "("+listTree+") >/dev/shm/tree")
			ours := Must(Shared.ReadFile(ctx, b.File("/dev/shm/tree")))(t)
			defer ours.Close()
			assertSameLines(t, reference.treeOf(t, p), string(Must(io.ReadAll(ours))(t)))
		})
	}
}

// publishToolchains serves Debian's compilers under the names, and with the settings, of the usual images.
func publishToolchains(t *testing.T) {
	root := func(name string) v1.Image {
		file := filepath.Join(Fixture(".."), "corpus-1", name)
		layer := Must(tarball.LayerFromFile(file, tarball.WithCompressionLevel(gzip.NoCompression)))(t)
		return Must(mutate.AppendLayers(empty.Image, layer))(t)
	}
	const path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	toolchains := root("toolchains.tar")
	for name, config := range map[string]v1.Config{
		"golang:1":           {Env: []string{"GOPATH=/go", "PATH=/go/bin:" + path}},
		"node:18":            {Cmd: []string{"node"}},
		"python:3":           {Env: []string{"PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_TRUSTED_HOST=" + CDNIP}},
		"rust:1":             {Env: []string{"CARGO_HOME=/usr/local/cargo"}},
		"eclipse-temurin:17": {Env: []string{"JAVA_HOME=/usr/lib/jvm/default-java"}},
		"node:onbuild": {
			OnBuild: []string{"WORKDIR /usr/src/app", "COPY . .", "RUN echo first the triggers > order"},
		},
	} {
		publish(t, name, Must(mutate.Config(toolchains, config))(t))
	}
	publish(t, "debian:bookworm-slim", root("debian.tar"))
}

// listTree prints each file's type, mode, owner and link target, and a checksum or, for the image's large
// folders, a size. It leaves out what a runtime or the agent adds to a root, such as the home that go-nonroot's
// user lacks, what a project's check leaves, and what records the time of a build.
const listTree = `cd /
list() {
	find . \( -path ./proc -o -path ./sys -o -path ./dev -o -path ./run -o -path ./var/log \
		-o -path ./etc/hosts -o -path ./etc/hostname -o -path ./etc/resolv.conf -o -path ./etc/machine-id \
		-o -path ./etc/ssl -o -path ./usr/local/share/ca-certificates -o -path ./etc/chromium -o -path ./etc/opt \
		-o -name .pki -o -name 'hsperfdata_*' -o -name __pycache__ \
		-o -path ./etc/sudoers.d -o -path ./etc/profile.d/00-hearth-path.sh \) -prune -o "$@"
}
list -type d ! -path . ! -path ./etc ! -path ./root ! -path ./tmp \
	! -path ./home ! -path ./home/appuser \
	! -path ./usr ! -path ./usr/local ! -path ./usr/local/share -exec stat -c '%n folder %a %u:%g' {} +
list -type l -exec stat -c '%N %u:%g' {} +
list -type f -exec stat -c '%n %a %u:%g %s bytes' {} +
list \( -path ./usr/lib -o -path ./usr/share -o -path ./usr/include \) -prune -o -type f -exec md5sum {} +`

func assertSameLines(t *testing.T, theirs, ours string) {
	lacking := func(from, in string) (lines []string) {
		has := map[string]bool{}
		for line := range strings.Lines(in) {
			has[line] = true
		}
		return slices.DeleteFunc(slices.Sorted(strings.Lines(from)), func(line string) bool { return has[line] })
	}
	require.NotEmpty(t, ours)
	assert.Empty(t, lacking(theirs, ours), "only buildah's tree has these")
	assert.Empty(t, lacking(ours, theirs), "only Hearth's tree has these")
}

// buildah has storage of its own, and takes the test's registry for Docker Hub.
type buildah struct{ dir string }

func newBuildah(t *testing.T) buildah {
	b := buildah{dir: filepath.Join(WorkDir, "buildah")}
	require.NoError(t, os.Mkdir(b.dir, 0o755))
	const registries = `unqualified-search-registries = ["docker.io"]
[[registry]]
prefix = "docker.io"
location = "` + CDNIP + `:80"
insecure = true`
	require.NoError(t, os.WriteFile(b.dir+"/registries.conf", []byte(registries), 0o644))
	return b
}

// treeOf works in a mount namespace, so that none of buildah's mounts can be left behind.
func (b buildah) treeOf(t *testing.T, p project) string {
	const script = `
		b() { buildah --root "$DIR/root" --runroot "$DIR/run" --storage-driver overlay "$@"; }
		b build --isolation chroot --format docker --tag result "$@" . >&2
		container=$(b from result)
		root=$(b mount "$container")
		install -D "$BUSYBOX" "$root/dev/busybox"
		mkdir -p "$root/proc" && mount -t proc proc "$root/proc"
		chroot "$root" /dev/busybox sh -ec "$LIST"
		umount "$root/proc"
		b rm "$container" >&2`
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", script, "buildah"}, p.flags()...)...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "DIR=" + b.dir, "TMPDIR=" + b.dir, "BUSYBOX=" + Fixture("busybox"),
		"LIST=" + listTree, "CONTAINERS_REGISTRIES_CONF=" + b.dir + "/registries.conf",
	}
	return runIn(t, p.dir, cmd)
}
