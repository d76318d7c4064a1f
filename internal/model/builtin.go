package model

import "slices"

// The built-in templates. Their builds have these names as ids, and no rows: every host makes them for itself.
const (
	BaseBuild        = "base"
	InterpreterBuild = "code-interpreter-v1"
	DockerBuild      = "docker"
	BrowserBuild     = "browser"
	DesktopBuild     = "desktop"
)

// BuiltIn reports whether name is one of them.
func BuiltIn(name string) bool { return slices.Contains(builtIns, name) }

var builtIns = []string{BaseBuild, InterpreterBuild, DockerBuild, BrowserBuild, DesktopBuild}

// BuiltIns lists them.
func BuiltIns() []string { return slices.Clone(builtIns) }
