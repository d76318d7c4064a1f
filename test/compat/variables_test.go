//go:build compat

package compat

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// variables is the surface of environment variables: those that Hearth reads, prints and sets.
func variables(t *testing.T, n *node) (names []string) {
	for _, c := range readCommands(t, n.version) {
		for _, flag := range c.flags {
			names = append(names, flag.variable()+", for "+c.String())
		}
		if slices.Contains([]string{"hearth up", "hearth api", "hearth host", "hearth create"}, c.String()) {
			names = append(names, parsedVariables(n.version, c)...)
		}
	}
	names = append(names, obeyedVariables(t, n)...)

	for line := range strings.Lines(output(t, n.command(n.version, "env"))) {
		name, _, _ := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		names = append(names, name+", printed by hearth env")
	}
	for line := range strings.Lines(output(t, n.command(n.version, "run", "--", "env"))) {
		name, _, _ := strings.Cut(line, "=")
		names = append(names, name+", set in a sandbox")
	}
	return names
}

// variable follows the rule that every flag is also a variable.
func (f commandFlag) variable() string {
	return "HEARTH_" + strings.ToUpper(strings.ReplaceAll(f.name, "-", "_"))
}

// parsedVariables shows that the rule holds. It puts nonsense in each variable that takes a number, a duration or
// a switch, and lists those that the command refuses.
func parsedVariables(v version, c command) (names []string) {
	// Should the command read none of them, this data folder still keeps it from starting.
	cmd := exec.Command(v.program("hearth"), slices.Concat(c.path, []string{"--data-dir", os.DevNull})...)
	cmd.Env = os.Environ()
	for _, flag := range c.flags {
		if !strings.HasPrefix(flag.valueType, "string") && flag.name != "help" {
			cmd.Env = append(cmd.Env, flag.variable()+"=nonsense")
		}
	}
	refusal, _ := cmd.CombinedOutput()
	for _, flag := range c.flags {
		if strings.Contains(string(refusal), flag.variable()+":") {
			names = append(names, flag.variable()+", parsed by "+c.String())
		}
	}
	return names
}

// obeyedVariables lists those that lead a client to its node and its tenant, if they do.
func obeyedVariables(t *testing.T, n *node) (names []string) {
	operator := n.connect(t, adminKey)
	Must(operator.PutTenant(ctx, "by-variable", client.TenantRequest{}))(t)
	listTenants := func(env ...string) string {
		cmd := exec.Command(n.version.program("hearth"), "tenant", "ls", "--json")
		cmd.Env = append(os.Environ(), env...)
		listing, _ := cmd.Output()
		return string(listing)
	}
	const root = `"path": ""`
	require.Contains(t, output(t, n.command(n.version, "tenant", "ls", "--json")), root)

	if strings.Contains(listTenants("HEARTH_DATA_DIR="+n.Dir), "by-variable") {
		names = append(names, "HEARTH_DATA_DIR, obeyed")
	}
	remote := []string{"HEARTH_DATA_DIR=" + os.DevNull, "HEARTH_URL=" + n.URL, "HEARTH_API_KEY=" + adminKey}
	if strings.Contains(listTenants(remote...), "by-variable") {
		names = append(names, "HEARTH_URL and HEARTH_API_KEY, obeyed")
	}
	subtree := listTenants(append(remote, "HEARTH_TENANT=by-variable")...)
	if strings.Contains(subtree, "by-variable") && !strings.Contains(subtree, root) {
		names = append(names, "HEARTH_TENANT, obeyed")
	}
	return names
}
