// Command precompute writes precomputed.go into the folders of the other two commands. It runs in the module's root.
package main

import (
	"fmt"
	"log"
	"os"

	_ "gvisor.dev/gvisor/runsc/cli/sentrycli" // the fingerprint is that of the sentry's types

	"github.com/hearth-sandbox/hearth/tools/gvisor/filters"
	"github.com/hearth-sandbox/hearth/tools/gvisor/start"
)

const template = `package main

import "gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"

func precompiledFilter(key string) (precompiledseccomp.Program, bool) {
	switch key {
%s	}
	return precompiledseccomp.Program{}, false
}
%s`

func write(command string, all []filters.Filter, more string) {
	var cases string
	for _, f := range all {
		program, err := f.Precompile()
		if err != nil {
			log.Fatal(err)
		}
		cases += program.SwitchCase("precompiledseccomp")
	}
	source := fmt.Appendf(nil, template, cases, more)
	if err := os.WriteFile("cmd/"+command+"/precomputed.go", source, 0o644); err != nil {
		log.Fatal(err)
	}
}

func main() {
	write("gvisor_sentry", filters.OfSentry(), fmt.Sprintf("\nconst fingerprint = %#x\n", start.Fingerprint()))
	write("runsc", filters.OfGofer(), "")
}
