package sandboxes

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// followGuide runs a page's commands as one script, with the public hosts replaced, and returns what they print.
func followGuide(t *testing.T, page, tenant string, replacements ...string) string {
	if Emulated {
		t.Skip("NOT RUN: the emulated host has no copy of the docs")
	}
	t.Cleanup(func() { assert.NoError(t, Shared.DeleteTenant(ctx, tenant), "the guide leaves nothing") })
	script := `set -e; eval "$(hearth env)"` + "\n"
	for _, block := range shellBlock.FindAllSubmatch(Must(os.ReadFile(RepoDir+"/docs/"+page))(t), -1) {
		script += string(block[1])
	}
	cmd := exec.Command("bash", "-c", strings.NewReplacer(replacements...).Replace(script))
	cmd.Dir = t.TempDir()
	cmd.Env = Shared.CLI().Env
	cmd.Env = append(cmd.Env, "PATH="+BinDir+":"+os.Getenv("PATH"))
	stdout, stderr, code := Capture(t, cmd)
	require.Zero(t, code, stdout+stderr)
	return stdout
}

func TestTheGuideForAnAgent(t *testing.T) {
	t.Setenv("GITHUB_TOKEN", "ghp_never_in_the_sandbox")
	git := NewGitServer(t)
	StartOrigin(t, CDNIP, OriginCA, WithPassword("ghp_never_in_the_sandbox", git))
	output := followGuide(t, "guide-agent.md", "agent", "github.com", "git.cdn.test")
	assert.Equal(t, []string{"fix", "main"}, git.Branches(t))
	assert.NotContains(t, output, "ghp_")
	assert.Regexp(t, `(?s)no entry in the requests.*403\nrefused\n.*A fix\n.*git-receive-pack`, output)
}

func TestTheGuideForAnEvaluation(t *testing.T) {
	t.Setenv("REGISTRY_TOKEN", "unchecked")
	reg := StartRegistry(t)
	for _, task := range []string{"1", "2"} {
		test := []TarEntry{TarFile("task/test.sh", "exit "+task, 0o644)}
		reg.Push(t, "acme/task:"+task, Image(t, v1.Config{}, Busybox(t), test))
	}
	output := followGuide(t, "guide-evaluation.md", "evals", "ghcr.io", RegistryHost)
	assert.Contains(t, output, "task:1 exited with 1\n")
	assert.Contains(t, output, "task:2 exited with 2\n")
	assert.Contains(t, output, "prepared\nprepared\nprepared\n")
}
