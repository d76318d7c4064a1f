// Package layout checks the rules that docs/architecture.md states about imports.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/hearth-sandbox/hearth/"

var layers = [][]string{
	{"snapshot", "netns", "internal/vmm", "store"},
	{"placement", "pool", "egress"},
	{"internal/host"},
	{"internal/service"},
	{"internal/api", "internal/e2b"},
	{"internal/node"},
}

// onlyFrom lists who may import what, by prefix.
var onlyFrom = map[string][]string{
	"github.com/jackc/pgx":              {"store", "internal/pgtest"},
	module + "internal/vmm/firecracker": {"cmd/hearth"},
	module + "internal/vmm/gvisor":      {"cmd/hearth"},
	module + "internal/guest/":          {"cmd/hearth-guest"},
}

func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(l []string) bool { return slices.Contains(l, pkg) })
}

func TestImportsPointOneWay(t *testing.T) {
	files := 0
	require.NoError(t, fs.WalkDir(os.DirFS("../.."), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		for _, spec := range file.Imports {
			from, to := path.Dir(name), strings.Trim(spec.Path.Value, `"`)
			if layerOf(from) >= 0 {
				assert.LessOrEqual(t, layerOf(strings.TrimPrefix(to, module)), layerOf(from), "%s imports %s", name, to)
			}
			for prefix, allowed := range onlyFrom {
				if strings.HasPrefix(to+"/", prefix) {
					assert.Contains(t, allowed, from, "%s imports %s", name, to)
				}
			}
		}
		return nil
	}))
	require.Greater(t, files, 100)
}
