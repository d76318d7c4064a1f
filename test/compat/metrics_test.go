//go:build compat

package compat

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var (
	metricLiteral = regexp.MustCompile("^[\"`](hearth_[a-z_][a-z0-9_]*)[\"`]$")
	typeLine      = regexp.MustCompile(`^# TYPE (hearth_\w+) (\w+)`)
	seriesLine    = regexp.MustCompile(`^(hearth_\w+)\{(.*)\}`)
	labelPair     = regexp.MustCompile(`(\w+)="[^"]*"`)

	// notServerCode may name metrics, but only to read them.
	notServerCode = []string{".git", "bench", "bin", "client", "dist", "examples", "internal/cli", "test"}
)

// metrics is the surface of metrics' names, types and labels.
func metrics(t *testing.T, n *node) []string {
	return append(declaredMetrics(t, n.version), servedMetrics(t, n)...)
}

// declaredMetrics reads the server's source, since /metrics leaves out a vector that has no series yet.
func declaredMetrics(t *testing.T, v version) (names []string) {
	source := os.DirFS(v.source)
	require.NoError(t, fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(notServerCode, path):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			names = append(names, metricLiterals(Must(fs.ReadFile(source, path))(t))...)
		}
		return nil
	}))
	return names
}

// metricLiterals goes by tokens, so that a name in a comment does not count.
func metricLiterals(code []byte) (names []string) {
	var tokens scanner.Scanner
	tokens.Init(token.NewFileSet().AddFile("", -1, len(code)), code, nil, 0)
	for {
		_, kind, text := tokens.Scan()
		if kind == token.EOF {
			return names
		}
		if match := metricLiteral.FindStringSubmatch(text); match != nil {
			names = append(names, match[1])
		}
	}
}

// servedMetrics lists what /metrics shows once a sandbox has run a command and met its gateway.
func servedMetrics(t *testing.T, n *node) (names []string) {
	output(t, n.command(n.version, "run", "--allow", "allowed.test", "--", "getent", "hosts", "denied.test"))
	for line := range strings.Lines(n.page(t, "/metrics")) {
		if match := typeLine.FindStringSubmatch(line); match != nil {
			names = append(names, match[1]+", served as a "+match[2])
		}
		if match := seriesLine.FindStringSubmatch(line); match != nil {
			for _, label := range labelPair.FindAllStringSubmatch(match[2], -1) {
				names = append(names, match[1]+", with the label "+label[1])
			}
		}
	}
	return names
}
