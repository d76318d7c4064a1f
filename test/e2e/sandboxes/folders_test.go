package sandboxes

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAFolderIsCopiedFaithfullyInOneCall(t *testing.T) {
	b, dir := NewBox(t), t.TempDir()
	HostSh(t, MakeTree+`; mkfifo fifo; printf x >"$(printf 'not\377utf8')"`, dir+"/tree")
	socket := Must(net.Listen("unix", dir+"/tree/sub/socket"))(t)
	defer socket.Close()
	want := strings.ToValidUTF8(HostSh(t, DescribeTree, dir+"/tree"), "\ufffd")

	Shared.RunCLI(t, "cp", dir+"/tree", b.ID+":new/parent/")
	assert.Equal(t, want, b.ShOn("new/parent/tree", DescribeTree))
	assert.Equal(t, "user", b.Sh("find new -printf '%u\\n' | sort -u"))
	Eventually(t, "the copy has its one audit entry", func() bool {
		var actions []string
		for _, entry := range Must(Shared.Audit(ctx, client.AuditOptions{Target: b.ID}))(t).Entries {
			if strings.HasPrefix(entry.Action, "file.") || strings.HasPrefix(entry.Action, "directory.") {
				actions = append(actions, entry.Action)
			}
		}
		return assert.ObjectsAreEqual([]string{"directory.write"}, actions)
	})

	b.Sh(`cd new/parent/tree/sub; touch -r . ~/time
		python3 -Sc 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'; touch -r ~/time .`)
	Shared.RunCLI(t, "cp", b.ID+":new/parent/tree", dir+"/back")
	assert.Equal(t, HostSh(t, DescribeTree, dir+"/tree"), HostSh(t, DescribeTree, dir+"/back"))

	t.Run("over an earlier copy", func(t *testing.T) {
		HostSh(t, `echo mine >"$1/mine"; echo changed >"$1/empty"`, dir+"/back")
		Shared.RunCLI(t, "cp", b.ID+":new/parent/tree/.", dir+"/back")
		assert.Equal(t, "mine", HostSh(t, `cd "$1"; cat mine empty; find . -name '.hearth*'`, dir+"/back"))
	})
	t.Run("one file keeps its time and its mode", func(t *testing.T) {
		Shared.RunCLI(t, "cp", dir+"/tree/link", b.ID+":one")
		assert.Equal(t, "750 1500000000 regular file", b.With(t).Sh("stat -c '%a %Y %F' one"))
		Shared.RunCLI(t, "cp", b.ID+":new/parent/tree/link", dir+"/one")
		assert.Equal(t, "750 1500000000 regular file", HostSh(t, `stat -c '%a %Y %F' "$1"`, dir+"/one"))
	})
	t.Run("links to folders are followed at either end", func(t *testing.T) {
		b.With(t).Sh("mkdir real; ln -s real alias")
		HostSh(t, `mkdir "$1/real"; ln -s real "$1/alias"`, dir)
		Shared.RunCLI(t, "cp", dir+"/tree/to-folder", b.ID+":alias")
		Shared.RunCLI(t, "cp", dir+"/tree/empty", b.ID+":alias")
		Shared.RunCLI(t, "cp", b.ID+":alias", dir+"/alias")
		assert.Equal(t, "ran", HostSh(t, `cd "$1/real/alias"; cat empty; './to-folder/run me'`, dir))
	})
	t.Run("patterns leave files out", func(t *testing.T) {
		HostSh(t, `mkdir -p "$1"; cd "$1"; mkdir -p a/node_modules build a/build; touch a/x.pyc a/x.py`, dir+"/project")
		Shared.RunCLI(t, "cp", "--exclude", "node_modules", "--exclude", "/build", dir+"/project", b.ID+":")
		Shared.RunCLI(t, "cp", "--exclude", "*.pyc", b.ID+":project", dir+"/less")
		assert.Equal(t, ". ./a ./a/build ./a/x.py", HostSh(t, `cd "$1"; echo $(find . | sort)`, dir+"/less"))
	})
}

func TestAnArchiveThatCannotBeExtractedLosesNothing(t *testing.T) {
	b := NewBox(t)
	b.Sh("mkdir -p work/folder; echo old > work/file; echo kept > work/folder/kept")
	put := func(body io.Reader, exclude ...string) error {
		return Shared.WriteArchive(ctx, b.File("work"), body, client.FolderOptions{Exclude: exclude})
	}
	whole := Tar(t, TarFile("file", strings.Repeat("new", 1000), 0o644)).Bytes()
	for _, size := range []int{0, 100, 1000} {
		assert.Contains(t, Refused(t, apitype.CodeInvalid, put(bytes.NewReader(whole[:size]))), "cut short")
	}
	notTar := strings.NewReader(strings.Repeat("gzip", 200))
	assert.Contains(t, Refused(t, apitype.CodeInvalid, put(notTar)), "plain tar")
	assert.Contains(t, Refused(t, apitype.CodeInvalid, put(Tar(t, TarFile("../out", "", 0o644)))), "../out")
	assert.Contains(t, Refused(t, apitype.CodeExists, put(Tar(t, TarFile("folder", "", 0o644)))), "is a folder")
	assert.Contains(t, Refused(t, apitype.CodeInvalid, put(Tar(t), "[a")), "not a pattern")
	require.NoError(t, put(bytes.NewReader(whole), "file"))
	require.NoError(t, put(Tar(t, TarLink(tar.TypeSymlink, "up", ".."), TarFile("up/out", "", 0o644))))
	assert.Equal(t, "old\nkept\nfile\nfolder\nup", b.Sh("test ! -e out; cd work; cat file folder/kept; ls -A"))
	Refused(t, apitype.CodeFileNotFound, ErrorOf(Shared.ReadArchive(ctx, b.File("missing"), client.FolderOptions{})))
}

func TestWhatHasChangedSinceASnapshot(t *testing.T) {
	volume := Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "not-compared"}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, volume.Name) })
	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: volume.Name, Path: "/tmp/work/data"}}})
	b.AsRoot("chown user /tmp/work")
	b.Sh(`cd /tmp/work; mkdir -p a/gone a.b moved cache; echo 1 >a/edited; echo 2 >a/gone/file; echo 3 >same
		echo 4 >moved/file; echo 5 >left; echo 6 >right; touch -r left right; ln -s same link; touch mode a.b/kept`)
	saved := b.TakeSnapshot()
	since := client.FolderOptions{Since: saved.ID}
	assert.Empty(t, Must(Shared.FileChanges(ctx, b.File("/"), since))(t))

	b.Sh(`cd /tmp/work; echo 7 >a/edited; rm -r a/gone; mv moved renamed; mv left swap; mv right left; mv swap right
		ln -sfn mode link; chmod +x mode; cat same; touch a/new cache/x.pyc data/on-the-volume`)
	want := strings.Split(`modified a/edited,deleted a/gone,deleted a/gone/file,added a/new,modified left,`+
		`modified link,modified mode,deleted moved,deleted moved/file,added renamed,added renamed/file,`+
		`modified right`, ",")
	var got []string
	for cursor, pages := "", 0; pages == 0 || cursor != ""; pages++ {
		var page client.FileChangeList
		_, _, body := Shared.Raw(t, "GET", "/v1/sandboxes/"+b.ID+"/files/changes?path=/tmp/work&exclude=*.pyc&limit=2"+
			"&since="+saved.ID+"&cursor="+cursor, "")
		require.NoError(t, json.Unmarshal([]byte(body), &page))
		require.NotEmpty(t, page.Changes, body)
		for _, change := range page.Changes {
			got = append(got, change.Kind+" "+strings.TrimPrefix(change.Path, "/tmp/work/"))
		}
		cursor = page.Next
	}
	assert.Equal(t, want, got)
	assert.Equal(t, "added     /tmp/work/cache/x.pyc\n",
		Shared.RunCLI(t, "diff", b.ID+":/tmp/work/cache", "--since", saved.ID))

	dir := t.TempDir()
	Shared.RunCLI(t, "cp", "--since", saved.ID, "--exclude", "cache", b.ID+":/tmp/work/.", dir)
	assert.Equal(t, "./a/edited ./a/new ./left ./link ./mode ./renamed/file ./right",
		HostSh(t, `cd "$1"; echo $(find . ! -type d | sort)`, dir))
	assert.Equal(t, "7\n", string(Must(os.ReadFile(dir+"/a/edited"))(t)))

	t.Run("in a sandbox that was made from it", func(t *testing.T) {
		for _, memory := range []bool{true, false} {
			clone := Shared.NewBox(t, client.CreateRequest{Template: saved.ID, Memory: &memory})
			clone.Sh("rm /tmp/work/same")
			assert.Equal(t, []client.FileChange{{Path: "/tmp/work/same", Kind: "deleted"}},
				Must(Shared.FileChanges(ctx, clone.File("/tmp/work"), since))(t), "memory: %v", memory)
		}
	})
	t.Run("refusals name their cause", func(t *testing.T) {
		refusal := func(f client.FileRef) string {
			return Refused(t, apitype.CodeInvalid, ErrorOf(Shared.FileChanges(ctx, f, since)))
		}
		assert.Contains(t, refusal(b.File("/tmp/work/data")), "on a volume")
		assert.Contains(t, refusal(b.File("/tmp/work/same")), "not a folder")
		assert.Contains(t, refusal(NewBox(t).File("/tmp")), "not a snapshot of this sandbox")
	})
	assert.NotContains(t, strings.Join(Shared.Instances(), " "), "boot-")
}
