// Command hearth-guest is PID 1 in a sandbox.
package main

import (
	"flag"
	"log"

	"github.com/hearth-sandbox/hearth/internal/guest"
)

func main() {
	var cfg guest.Config
	flag.BoolVar(&cfg.MicroVM, "microvm", false, "start from an initramfs, on a real kernel")
	flag.IntVar(&cfg.MaxPIDs, "max-pids", 512, "processes and threads that one command may have")
	flag.Parse()
	log.Fatal("hearth-guest: ", guest.Run(cfg))
}
