//go:build clients

package clients

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// buildContext is a folder that each client is asked to build.
type buildContext struct {
	// texts are the files whose content matters. A folder with no Dockerfile of any name gets one.
	texts map[string]string
	// sent and kept name the other files: those that must be uploaded, and those that must not be.
	sent, kept string
	// random has names of which only the CLI knows whether they are sent.
	random string
	// file is the Dockerfile that the client is told of.
	file    string
	refused bool
	more    func(dir string)
}

func ignoring(patterns, sent, kept string) buildContext {
	return buildContext{texts: map[string]string{".dockerignore": patterns}, sent: sent, kept: kept}
}

func badFile(name, text string) buildContext {
	return buildContext{texts: map[string]string{name: text}, refused: true}
}

func contextCorpus(t *testing.T) map[string]buildContext {
	wide := func(text string, order unicode.Endianness) string {
		return Must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text))(t)
	}
	own := func(dockerfile, file string) buildContext {
		texts := map[string]string{dockerfile: "FROM é", dockerfile + ".dockerignore": "private", ".dockerignore": "a"}
		return buildContext{texts: texts, file: file, sent: "a", kept: "private"}
	}
	return map[string]buildContext{
		"own-ignore-file": own("Dockerfile", ""),
		"lower-case":      own("dockerfile", ""),
		"containerfile":   own("Containerfile", ""),
		"named":           own("docker/web.Dockerfile", "docker/web.Dockerfile"),

		"windows":    ignoring("\ufeffa\r\nb\r\n", "c", "a b"),
		"old-mac":    ignoring("a\rb\r", "c", "a b"),
		"utf-16":     ignoring(wide("a\r\né\r\n", unicode.LittleEndian), "c", "a é"),
		"utf-16-big": ignoring(wide("a\n", unicode.BigEndian), "c", "a"),
		"spaces":     ignoring("#a\n #b\n  c\t\n*.x\n!  d.x", "#a d.x", "#b c e.x"),
		"cleaned":    ignoring("/a\n./b/\nc//d\nx/../e\n//f\n.\n/\n../g", "g sub/a", "a b/1 c/d e f"),
		"allow-list": ignoring("*\n!src\nsrc/**/*.key\n!deep/er/file",
			"src/a deep/er/file", ".env src/b/c.key deep/x"),
		"deep-folder":   ignoring("**/node_modules\n!keep", "a/b keep", "node_modules/x a/b2/node_modules/c/d"),
		"double-star":   ignoring("**.log\na**z\nout**\ntmp/**", "abz tmpx", "x.log d/y.log az ab/z out1/f tmp/f"),
		"classes":       ignoring("[a-c].x\n[^a].y\n[!a].z\n?.w", "d.x a.y b.z ab.w", "b.x b.y a.z !.z 😀.w"),
		"literals":      ignoring("a+(b)|$\n\\[id\\].js\n\\!x\n*.{c,h}", "ab i.js y.c", "a+(b)|$ [id].js !x"),
		"letter-case":   ignoring("secret", "Secret", "secret"),
		"strange-names": ignoring("", `@a -b c:d e\f 日本 `+strings.Repeat("long/", 60)+"name", ""),

		"wide-dockerfile":  {texts: map[string]string{"Dockerfile": wide("FROM é\r\n", unicode.LittleEndian)}},
		"empty-dockerfile": badFile("Dockerfile", ""),
		"latin-dockerfile": badFile("Dockerfile", "FROM \xe9"),
		"latin-1":          badFile(".dockerignore", "priv\xe9"),
		"no-mark":          badFile(".dockerignore", "a\x00\n\x00"),
		"open-class":       badFile(".dockerignore", "[a"),
		"bare-exception":   badFile(".dockerignore", "!"),
		"backslash":        badFile(".dockerignore", `secrets\key`),

		"kinds": {sent: "file", more: func(dir string) {
			require.NoError(t, cmp.Or(
				os.Mkdir(dir+"/empty", 0o700),
				os.Chmod(dir+"/file", os.ModeSetgid|0o751),
				os.Link(dir+"/file", dir+"/hard"),
				os.Symlink("empty", dir+"/soft"),
				os.Symlink("/no/such", dir+"/dangling"),
				syscall.Mkfifo(dir+"/empty/"+strings.Repeat("fifo", 50), 0o640),
				syscall.Mknod(dir+"/socket", syscall.S_IFSOCK|0o600, 0),
			))
		}},
	}
}

func randomContext(seed uint64) buildContext {
	random := rand.New(rand.NewPCG(seed, 25))
	parts := strings.Fields("a b .x / / * ** **/ /** ? [ab] [^a]")
	var patterns strings.Builder
	for range 1 + random.IntN(5) {
		patterns.WriteString([]string{"\n", "\n", "\n!"}[random.IntN(3)])
		for range 1 + random.IntN(4) {
			patterns.WriteString(parts[random.IntN(len(parts))])
		}
	}
	c := ignoring(patterns.String(), "", "")
	c.random = "ab a.x a/a a/b.x a/b/a a/b/b/a.x b/ab/b b/a/b/a b/.x"
	return c
}

func (c buildContext) write(t *testing.T, dir string) {
	files := map[string]string{}
	if len(c.texts) < 2 {
		files["Dockerfile"] = "FROM base"
	}
	for _, name := range strings.Fields(c.sent + " " + c.kept + " " + c.random) {
		files[name] = name
	}
	maps.Copy(files, c.texts)
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		require.NoError(t, os.WriteFile(dir+"/"+name, []byte(text), 0o644))
	}
	if c.more != nil {
		c.more(dir)
	}
}

// askedBuild is what a client has sent: the Dockerfile, and a description of each file in the context.
type askedBuild struct {
	Dockerfile string
	Files      map[string]string
}

// buildRecorder stands in for a server. It keeps each build by its name, and then refuses it.
type buildRecorder struct {
	t       *testing.T
	mu      sync.Mutex
	uploads []map[string]string
	builds  map[string]askedBuild
}

func (b *buildRecorder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Path == "/v1/uploads" {
		b.uploads = append(b.uploads, describeArchive(r.Body))
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"id": "%d"}`, len(b.uploads)-1)
		return
	}
	var req client.BuildRequest
	assert.NoError(b.t, json.NewDecoder(r.Body).Decode(&req))
	upload, _ := strconv.Atoi(req.Context)
	b.builds[req.Name] = askedBuild{req.Dockerfile, b.uploads[upload]}
	w.WriteHeader(http.StatusBadRequest)
	fmt.Fprint(w, `{"error": {"code": "invalid_request", "message": "recorded"}}`)
}

func describeArchive(body io.Reader) map[string]string {
	files := map[string]string{}
	r := tar.NewReader(body)
	for h, err := r.Next(); err == nil; h, err = r.Next() {
		content, _ := io.ReadAll(r)
		name := path.Clean(h.Name)
		files[name] = fmt.Sprintf("%c %o %q %q", h.Typeflag, h.Mode, h.Linkname, content)
		if h.Typeflag == tar.TypeLink { // either name may come first
			target := path.Clean(h.Linkname)
			files[target] += " linked"
			files[name] = files[target]
		}
	}
	_, _ = io.Copy(io.Discard, body)
	delete(files, ".")
	return files
}

// Each of these reads lines of a name, a folder and perhaps a Dockerfile from the file $BUILDS.
var contextClients = map[string]string{
	"CLI": `while read -r name folder file; do
	hearth template build "$name" "$folder" ${file:+--file "$file"} 2>/dev/null || true
done <"$BUILDS"`,
	"Python": `python3 -W error <<'END'
import contextlib, os, pathlib
from hearth_sandbox import Client, HearthError
with Client() as client:
    for name, folder, *file in map(str.split, pathlib.Path(os.environ["BUILDS"]).read_text().splitlines()):
        with contextlib.suppress(HearthError):
            client.build(folder, name=name, **({"file": file[0]} if file else {}))
END`,
	"TypeScript": `cd node; node --input-type=module <<'END'
import { readFileSync } from "node:fs";
import { Client, HearthError } from "hearth-sandbox";
const client = new Client();
for (const line of readFileSync(process.env.BUILDS, "utf8").trim().split("\n")) {
  const [name, folder, file] = line.split(" ");
  await client.build({ name }, { folder, file }).catch((error) => {
    if (!(error instanceof HearthError)) throw error;
  });
}
END`,
}

func TestClientsPackTheSameContexts(t *testing.T) {
	corpus, root := contextCorpus(t), t.TempDir()
	for seed := range uint64(100) {
		corpus[fmt.Sprint("random-", seed)] = randomContext(seed)
	}
	var lines string
	for name, c := range corpus {
		c.write(t, root+"/"+name)
		folder := root + "/link-to-" + name
		require.NoError(t, os.Symlink(name, folder))
		lines += name + " " + folder
		if c.file != "" {
			lines += " " + folder + "/" + c.file
		}
		lines += "\n"
	}
	require.NoError(t, os.WriteFile(root+"/builds", []byte(lines), 0o644))
	askedBy := func(name string) map[string]askedBuild {
		recorder := &buildRecorder{t: t, builds: map[string]askedBuild{}}
		server := httptest.NewServer(recorder)
		runClient(t, fmt.Sprintf("export HEARTH_URL=%s BUILDS=%s/builds\n%s", server.URL, root, contextClients[name]))
		server.Close()
		return recorder.builds
	}

	want := askedBy("CLI")
	for name, c := range corpus {
		if c.random != "" {
			continue
		}
		assert.Equal(t, c.refused, want[name].Files == nil, "whether %s is refused", name)
		files := slices.Collect(maps.Keys(want[name].Files))
		assert.Subset(t, files, strings.Fields(c.sent), name)
		for _, kept := range strings.Fields(c.kept) {
			assert.NotContains(t, files, kept, name)
		}
	}
	for _, sdk := range []string{"Python", "TypeScript"} {
		t.Run(sdk, func(t *testing.T) {
			got := askedBy(sdk)
			for name, c := range corpus {
				assert.Equal(t, want[name], got[name], "%s: %q", name, c.texts)
			}
		})
	}
}
