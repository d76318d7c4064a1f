package main

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
)

var mountFolder = &command{
	name:      "mount-folder",
	synopsis:  "show a running sandbox a folder, and whatever is mounted below it later",
	arguments: []string{"SOURCE", "DESTINATION", "ID"},
	run:       runMountFolder,
}

func runMountFolder(conf *config.Config, args []string) error {
	mount := specs.Mount{Source: args[0], Destination: args[1], Type: "bind", Options: []string{"rbind", "rslave"}}
	id := container.FullID{SandboxID: args[2], ContainerID: args[2]}
	c, err := container.Load(conf.RootDir, id, container.LoadOpts{Exact: true, ReadOnly: true})
	if err != nil {
		return err
	}
	return c.MountFolder(conf, mount)
}
