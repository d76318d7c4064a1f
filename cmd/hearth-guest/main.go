// Command hearth-guest is PID 1 in a sandbox. With -mount it is instead the process that serves one volume.
// With -sftp it is a command that serves files to `hearth ssh`, as whichever user it was started as.
//
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0
//go:debug multipathtcp=0
package main

import (
	"flag"
	"log"
	"os"

	"github.com/mdlayher/vsock"

	"github.com/hearth-sandbox/hearth/internal/guest/agent"
	"github.com/hearth-sandbox/hearth/internal/guest/sftpd"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/internal/volume/volumefs"
)

func serveOverVsock(target string, port uint32) error {
	const anyContextID = 0xffffffff
	listener, err := vsock.ListenContextID(anyContextID, port, nil)
	if err != nil {
		return err
	}
	return volumefs.Serve(target, volumefs.OverConnections(listener), nil)
}

func serveFolder(target string, folder volume.Folder) error {
	folder.Lease = new(volume.Lease)
	holdFile := os.Getenv("HOLD_FILE")
	backend := volumefs.HeldBy(holdFile, volumefs.NotingKept(os.Getenv("KEPT_NOTES"), folder))
	return volumefs.Serve(target, backend, volumefs.LeaseOf(folder, holdFile))
}

func main() {
	var cfg agent.Config
	var folder volume.Folder
	flag.BoolVar(&cfg.MicroVM, "microvm", false, "start from an initramfs, on a real kernel")
	flag.IntVar(&cfg.MaxPIDs, "max-pids", 512, "processes and threads that one command may have")
	flag.StringVar(&cfg.Plan, "root", "", "what the root is made of, as one letter for each image")
	target := flag.String("mount", "", "mount a volume here")
	port := flag.Uint("port", 0, "the vsock port at which the host offers it")
	flag.StringVar(&folder.Dir, "folder", "", "or, on the host, its folder")
	flag.Int64Var(&folder.Limit, "limit", 0, "and that folder's limit in bytes")
	servesSFTP := flag.Bool("sftp", false, "serve SFTP on standard input and output")
	flag.Parse()
	log.SetFlags(0)
	var err error
	switch {
	case *servesSFTP:
		err = sftpd.Serve(os.Stdin, os.Stdout)
	case *target == "":
		err = agent.Run(cfg)
	case folder.Dir != "":
		err = serveFolder(*target, folder)
	default:
		err = serveOverVsock(*target, uint32(*port))
	}
	if err != nil {
		log.Fatal("hearth-guest: ", err)
	}
}
