// Package sftpd serves SFTP inside a sandbox, for `hearth ssh`.
package sftpd

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"io"

	"github.com/pkg/sftp"

	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

// The types of packet that the handshake has.
const (
	typeVersion       = 2
	typeExtended      = 200
	typeExtendedReply = 201
)

const (
	protocolVersion = 3
	// maxPacket is the library's limit, and OpenSSH's. maxData leaves room for a packet's other fields.
	maxPacket = 256 << 10
	maxData   = maxPacket - 1024
	limits    = "limits@openssh.com"
)

// extensions are the library's and limits, each with its version.
var extensions = []string{
	"hardlink@openssh.com", "1", "posix-rename@openssh.com", "1", "statvfs@openssh.com", "2", limits, "1",
}

// Serve returns at the end of in.
func Serve(in io.ReadCloser, out io.Writer) error {
	requests := bufio.NewReaderSize(in, bulk.Size)
	if err := shakeHands(requests, out); err != nil {
		return err
	}
	replies := bulk.NewWriter(out)
	server, err := sftp.NewServer(struct {
		io.Reader
		io.Writer
		io.Closer
	}{requests, replies, in}, sftp.WithAllocator(), sftp.WithMaxTxPacket(maxData))
	if err != nil {
		return err
	}
	return cmp.Or(server.Serve(), replies.Flush())
}

// shakeHands offers large packets, which the library cannot. Otherwise OpenSSH sends 32 KiB at a time, and each
// packet costs a sandbox as much as a large one. OpenSSH asks for the limits first, if at all.
func shakeHands(requests *bufio.Reader, out io.Writer) error {
	greeting, err := peekPacket(requests)
	if err != nil {
		return err
	}
	_, _ = requests.Discard(len(greeting)) // it is in the buffer
	version := binary.BigEndian.AppendUint32([]byte{typeVersion}, protocolVersion)
	for _, text := range extensions {
		version = appendString(version, []byte(text))
	}
	if _, err := out.Write(appendString(nil, version)); err != nil {
		return err
	}

	first, err := peekPacket(requests)
	const typeAt, idAt, nameAt = 4, 5, 9
	if err != nil || len(first) < nameAt || first[typeAt] != typeExtended ||
		!bytes.Equal(first[nameAt:], appendString(nil, []byte(limits))) {
		return nil //nolint:nilerr // the library reads it, and meets the same error
	}
	reply := append([]byte{typeExtendedReply}, first[idAt:nameAt]...)
	_, _ = requests.Discard(len(first))
	const anyNumberOfFiles = 0
	for _, limit := range []uint64{maxPacket, maxData, maxData, anyNumberOfFiles} {
		reply = binary.BigEndian.AppendUint64(reply, limit)
	}
	_, err = out.Write(appendString(nil, reply))
	return err
}

// appendString puts a length first, as both a string and a packet have.
func appendString(to, text []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(text))), text...)
}

func peekPacket(r *bufio.Reader) ([]byte, error) {
	length, err := r.Peek(4)
	if err != nil {
		return nil, err
	}
	return r.Peek(4 + int(min(binary.BigEndian.Uint32(length), maxPacket)))
}
