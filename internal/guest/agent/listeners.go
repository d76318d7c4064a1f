package agent

import (
	"encoding/binary"
	"encoding/hex"
	"net"
	"slices"
	"strconv"
	"strings"
)

// listener is a TCP socket that takes connections.
type listener struct {
	ip   net.IP
	port int
}

func listeners() []listener {
	const listening = "0A"
	var all []listener
	for line := range strings.Lines(readOrEmpty("/proc/net/tcp") + readOrEmpty("/proc/net/tcp6")) {
		fields := strings.Fields(line) // number, local, remote, state
		if len(fields) < 4 || fields[3] != listening {
			continue
		}
		address, portText, _ := strings.Cut(fields[1], ":")
		ip, ipErr := hex.DecodeString(address)
		port, portErr := strconv.ParseUint(portText, 16, 16)
		if ipErr != nil || portErr != nil || len(ip)%4 != 0 {
			continue
		}
		for word := range slices.Chunk(ip, 4) { // the kernel prints each as a number
			binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
		}
		all = append(all, listener{ip, int(port)})
	}
	return all
}

// listeningOn returns the addresses to which servers on a port are bound.
func listeningOn(port int) []net.IP {
	var all []net.IP
	for _, l := range listeners() {
		if l.port == port {
			all = append(all, l.ip)
		}
	}
	return all
}
