//go:build clients

package clients

import (
	"archive/tar"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// folderClients upload $LOCAL to $REMOTE in the sandbox $ID, download it, or print its changes since $SINCE.
// Each leaves out *.pyc.
var folderClients = map[string]struct{ upload, download, changes string }{
	"CLI": {
		`hearth cp --exclude '*.pyc' "$LOCAL" "$ID:$REMOTE"`,
		`hearth cp --exclude '*.pyc' --since "$SINCE" "$ID:$REMOTE/." "$LOCAL"`,
		`hearth diff --exclude '*.pyc' --since "$SINCE" "$ID:$REMOTE" | tr -s ' '`,
	},
	"Python":      pythonFolders("Sandbox", ""),
	"PythonAsync": pythonFolders("AsyncSandbox", "await"),
	"TypeScript": {
		inNode(`await files.uploadDir(LOCAL, REMOTE, { exclude })`),
		inNode(`await files.downloadDir(REMOTE, LOCAL, { exclude, since })`),
		inNode(`for (const c of await files.changes(REMOTE, { exclude, since })) console.log(c.kind, c.path)`),
	},
}

func pythonFolders(class, await string) (scripts struct{ upload, download, changes string }) {
	in := func(statement string) string {
		return fmt.Sprintf(`python3 -c '
import asyncio, os, hearth_sandbox
ID, LOCAL, REMOTE, SINCE = (os.environ[name] or None for name in ("ID", "LOCAL", "REMOTE", "SINCE"))
async def main():
    files = (%s hearth_sandbox.%s.get(ID)).files
    %s
asyncio.run(main())'`, await, class, strings.TrimSpace(statement))
	}
	scripts.upload = in(await + ` files.upload_dir(LOCAL, REMOTE, exclude=["*.pyc"])`)
	scripts.download = in(await + ` files.download_dir(REMOTE, LOCAL, exclude="*.pyc", since=SINCE)`)
	changes := await + ` files.changes(REMOTE, since=SINCE, exclude=["*.pyc"])`
	scripts.changes = in(`for c in ` + changes + `: print(c.kind, c.path)`)
	return scripts
}

func inNode(statement string) string {
	return `cd node; node --input-type=module -e '
		import { Sandbox } from "hearth-sandbox";
		const { ID, LOCAL, REMOTE, SINCE } = process.env;
		const [exclude, since] = [["*.pyc"], SINCE || undefined];
		const { files } = await Sandbox.get(ID);
		` + statement + `'`
}

func with(b Box, local, remote, since string) string {
	return fmt.Sprintf("export ID=%s LOCAL=%q REMOTE=%q SINCE=%q\n", b.ID, local, remote, since)
}

func TestClientsCopyFoldersAlike(t *testing.T) {
	for name, c := range folderClients {
		t.Run(name, func(t *testing.T) {
			b, dir := NewBox(t), t.TempDir()
			HostSh(t, MakeTree, dir+"/tree")
			want := HostSh(t, DescribeTree, dir+"/tree")
			HostSh(t, `cd "$1"; touch sub/x.pyc; touch -d @1500000000 sub`, dir+"/tree")
			runClient(t, with(b, dir+"/tree", "/tmp/tree", "")+c.upload)
			assert.Equal(t, want, b.ShOn("/tmp/tree", DescribeTree))
			runClient(t, with(b, dir+"/new/back", "/tmp/tree", "")+c.download)
			assert.Equal(t, want, HostSh(t, DescribeTree, dir+"/new/back"))

			saved := b.TakeSnapshot()
			b.Sh("cd /tmp/tree; rm link; echo more >>empty; touch y.pyc")
			assert.Equal(t, "modified /tmp/tree/empty\ndeleted /tmp/tree/link\n",
				runClient(t, with(b, "", "/tmp/tree", saved.ID)+c.changes))
			HostSh(t, `rm "$1/large"`, dir+"/new/back")
			runClient(t, with(b, dir+"/new/back", "/tmp/tree", saved.ID)+c.download)
			assert.Equal(t, "more", HostSh(t, `cd "$1"; test ! -e large -a ! -e y.pyc; cat empty`, dir+"/new/back"))

			said := runClient(t, with(b, dir+"/missing", "/tmp/none", "")+"("+c.upload+") || echo failed")
			assert.Regexp(t, "(?s)/missing.*failed", said)
			b.Sh("test ! -e /tmp/none")
		})
	}
}

// The archives come from a stand-in for one route, since the real agent writes none like them.
func TestClientsWriteNothingOutsideADownloadsFolder(t *testing.T) {
	b, outside := NewBox(t), t.TempDir()
	require.NoError(t, os.WriteFile(outside+"/file", []byte("kept"), 0o600))
	before := HostSh(t, DescribeTree, outside)
	toOutside := TarLink(tar.TypeSymlink, "link", outside)
	toFile := TarLink(tar.TypeSymlink, "link", outside+"/file")
	whole := Tar(t, TarFile("a", "first", 0o644), TarFile("part", strings.Repeat("x", 2000), 0o644)).Bytes()
	archives := map[string][]byte{
		"refused-dots":        Tar(t, TarFile("../../../../../../../.."+outside+"/file", "lost", 0o644)).Bytes(),
		"refused-hard-link":   Tar(t, TarLink(tar.TypeLink, "hard", outside+"/file")).Bytes(),
		"refused-hard-link-2": Tar(t, toOutside, TarLink(tar.TypeLink, "hard", "link/file")).Bytes(),
		"refused-top":         Tar(t, TarLink(tar.TypeSymlink, ".", outside), TarFile("file", "lost", 0o644)).Bytes(),
		"refused-cut-between": whole[:1024],
		"refused-cut-within":  whole[:2048],
		"through-link":        Tar(t, toOutside, TarFile("link/file", "lost", 0o4755)).Bytes(),
		"onto-link":           Tar(t, toFile, TarFile("link", "lost", 0o644)).Bytes(),
		"mode-of-link":        Tar(t, toOutside, TarLink(tar.TypeDir, "link", "")).Bytes(),
		"absolute":            Tar(t, TarFile(outside+"/file", "lost", 0o644)).Bytes(),
	}
	node := httputil.NewSingleHostReverseProxy(Must(url.Parse(Shared.URL))(t))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/archive") {
			node.ServeHTTP(w, r)
			return
		}
		_, _ = w.Write(archives[strings.TrimSuffix(r.FormValue("path"), "/.")])
	}))
	defer server.Close()
	for archive := range archives {
		b.Sh("mkdir " + archive)
	}
	for name, c := range folderClients {
		for archive := range archives {
			into := t.TempDir()
			setUp := with(b, into, archive, "") + "export HEARTH_URL=" + server.URL
			said := runClient(t, setUp+"; ("+c.download+") || echo failed")
			about := name + ", " + archive + ": " + said
			assert.Equal(t, strings.HasPrefix(archive, "refused"), strings.HasSuffix(said, "failed\n"), about)
			assert.Empty(t, HostSh(t, `find "$1" -name part -o -type f -perm -4000`, into), about)
			require.Equal(t, before, HostSh(t, DescribeTree, outside), about)
		}
	}
}
