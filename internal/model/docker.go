package model

import "slices"

// Argv is the image's own command. It is empty if the image has none.
func (c DockerConfig) Argv() []string { return slices.Concat(c.Entrypoint, c.Cmd) }

// HealthArgv is the image's health check, or nil.
func (c DockerConfig) HealthArgv() []string {
	check := c.Healthcheck
	switch {
	case len(check) < 2:
		return nil
	case check[0] == "CMD":
		return check[1:]
	case check[0] == "CMD-SHELL":
		return c.InShell(check[1])
	}
	return nil
}

// InShell returns the command that runs a script in the image's shell.
func (c DockerConfig) InShell(script string) []string {
	if len(c.Shell) == 0 {
		return []string{"/bin/sh", "-c", script}
	}
	return append(slices.Clone(c.Shell), script)
}
