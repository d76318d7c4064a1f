// Package filters compiles seccomp filters ahead of time, and checks them against what gVisor would have compiled.
package filters

import (
	"fmt"
	"maps"
	"slices"

	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	sentry "gvisor.dev/gvisor/runsc/boot/filter/config"
	gofer "gvisor.dev/gvisor/runsc/gofer/fs/filter/config"
)

// Descriptors that a check pretends to have. A filter is compiled with others.
const (
	controllerFD = 11
	procSelfFD   = 12
)

// Filter is one that Hearth's flags can lead to. Any other is still compiled when a sandbox starts.
type Filter struct {
	key  string
	vars precompiledseccomp.Values
	// withVars is the filter for any values, and stock is what gVisor builds for vars when it has nothing precompiled.
	withVars func(precompiledseccomp.Values) *seccomp.Program
	stock    func() *seccomp.Program
}

func program(options seccomp.ProgramOptions, allow, deny seccomp.SyscallRules) *seccomp.Program {
	return &seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: deny.Copy()}, {Rules: allow.Copy(), Action: seccomp.Allow}},
		Options:  options,
	}
}

// OfSentry lists the sentry's filters.
func OfSentry() (all []Filter) {
	systrap, err := platform.Lookup("systrap")
	if err != nil {
		panic(err)
	}
	for _, access := range []sentry.HostFSAccess{
		sentry.HostFSNone, sentry.HostFSReadOnly, sentry.HostFSReadWriteExistingFiles, sentry.HostFSReadWrite,
	} {
		o := sentry.Options{
			Platform: systrap.PrecompiledSeccompInfo()[0], HostFS: access,
			ControllerFD: controllerFD, ProcSelfFD: procSelfFD,
		}
		withVars := func(vars precompiledseccomp.Values) *seccomp.Program {
			allow, deny := sentry.RulesWith(o, vars)
			return program(sentry.SeccompOptions(o), allow, deny)
		}
		stock := func() *seccomp.Program {
			allow, deny := sentry.Rules(o)
			return program(sentry.SeccompOptions(o), allow, deny)
		}
		all = append(all, Filter{o.ConfigKey(), o.Vars(), withVars, stock})
	}
	return all
}

// OfGofer lists the gofer's filters.
func OfGofer() (all []Filter) {
	for _, access := range []gofer.HostFSAccess{
		gofer.HostFSNone, gofer.HostFSReadOnly, gofer.HostFSReadWriteExistingFiles, gofer.HostFSReadWrite,
	} {
		o := gofer.Options{HostFS: access, ProcSelfFD: procSelfFD}
		withVars := func(vars precompiledseccomp.Values) *seccomp.Program {
			allow, deny := gofer.RulesWith(o, vars)
			return program(seccomp.ProgramOptions{}, allow, deny)
		}
		stock := func() *seccomp.Program {
			allow, deny := o.Rules()
			return program(seccomp.ProgramOptions{}, allow, deny)
		}
		all = append(all, Filter{o.ConfigKey(), o.Vars(), withVars, stock})
	}
	return all
}

// Precompile compiles the filter with places for its variables.
func (f Filter) Precompile() (precompiledseccomp.Program, error) {
	return precompiledseccomp.Precompile(f.key, slices.Collect(maps.Keys(f.vars)), f.withVars)
}

// Check fails unless lookup has each filter, and gives the very instructions that gVisor would have compiled.
func Check(all []Filter, lookup func(key string) (precompiledseccomp.Program, bool)) error {
	for _, f := range all {
		precompiled, found := lookup(f.key)
		if !found {
			return fmt.Errorf("nothing is precompiled for %s", f.key)
		}
		got, err := precompiled.RenderInstructions(f.vars)
		if err != nil {
			return err
		}
		want, _, err := f.stock().Build()
		if err != nil {
			return err
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the precompiled filter differs for %s", f.key)
		}
		fmt.Printf("%d instructions are equal for %s\n", len(got), f.key)
	}
	return nil
}
