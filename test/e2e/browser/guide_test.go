//go:build browser && clients

package browser

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestTheGuideForABrowser(t *testing.T) {
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<title>Example Domain</title>")
	})
	guide := string(Must(os.ReadFile(RepoDir + "/docs/guide-browser.md"))(t))
	guide = strings.ReplaceAll(guide, "example.com", site)
	follow := func(language, program string) (printed string, files []string) {
		var script strings.Builder
		for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(guide, -1) {
			script.WriteString(block[1])
		}
		cmd := exec.Command("bash", "-ec", Shared.RunCLI(t, "env")+"exec "+program)
		cmd.Stdin = strings.NewReader(script.String())
		cmd.Dir = t.TempDir()
		cmd.Env = []string{
			"PATH=" + BinDir + ":" + BinDir + "/js-linters/bin:" + os.Getenv("PATH"),
			"HOME=" + t.TempDir(),
			"PYTHONPATH=" + BinDir + "/installed/python:" + BinDir + "/python-libraries:" + BinDir + "/playwright",
		}
		require.NoError(t, os.Symlink(BinDir+"/installed/node/node_modules", filepath.Join(cmd.Dir, "node_modules")))
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out), NamesIn(cmd.Dir)
	}
	printed, files := follow("python", "python3 -")
	assert.Equal(t, "Example Domain\nExample Domain\n", printed)
	assert.Contains(t, files, "screen.png")
	printed, files = follow("ts", "node --input-type=module -")
	assert.Regexp(t, "^ws://127.0.0.1:", printed)
	assert.Contains(t, files, "screen.png")
	printed, files = follow("sh", "bash -e")
	assert.Regexp(t, "(?m)^ws://127.0.0.1:", printed)
	assert.Contains(t, files, "screen.png")
}
