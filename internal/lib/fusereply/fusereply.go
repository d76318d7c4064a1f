// Package fusereply words the answers of FUSE servers.
package fusereply

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Read is the answer to a read. The library sends any result as a success, whatever error comes with it.
func Read(data []byte, errno syscall.Errno) (fuse.ReadResult, syscall.Errno) {
	if errno != 0 {
		return nil, errno
	}
	return fuse.ReadResultData(data), 0
}
