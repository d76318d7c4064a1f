// Package sshd is an SSH server for one connection, which it turns into calls to one sandbox. It runs beside the SSH
// client, so the API key is what authenticates, and neither a host nor an image needs a server of its own.
package sshd

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"net"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/netconn"
)

// DefaultUser is the login name that stands for the template's user.
const DefaultUser = "default"

// version starts with OpenSSH because ssh tells only such a server that its output has been closed.
const version = "SSH-2.0-OpenSSH_compatible Hearth"

type server struct {
	client  *client.Client
	sandbox string
	user    string
}

// Serve returns when conn or ctx has ended, and every command that was still running has been hung up on.
// Whoever is at the other end of conn is let in.
func Serve(ctx context.Context, conn net.Conn, c *client.Client, sandbox *client.Sandbox) error {
	// The key follows from a secret of the sandbox's, so that it stays the same and nobody else can show it.
	seed := sha256.Sum256([]byte("ssh host key " + sandbox.TrafficToken))
	hostKey, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed[:]))
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: version}
	// OpenSSH prefers ChaCha20, which Go runs several times slower.
	config.Ciphers = []string{ssh.CipherAES128GCM, ssh.CipherAES256GCM, ssh.CipherAES128CTR, ssh.CipherAES256CTR}
	config.AddHostKey(hostKey)
	peer, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return err
	}
	go ssh.DiscardRequests(requests) // among them those for a port in the sandbox that leads back here

	s := server{client: c, sandbox: sandbox.ID}
	if peer.User() != DefaultUser {
		s.user = peer.User()
	}
	var sessions sync.WaitGroup
	defer sessions.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		var offer ssh.NewChannel
		select {
		case offer = <-channels:
		case <-ctx.Done():
		}
		switch {
		case offer == nil:
			return nil
		case offer.ChannelType() == "session":
			sessions.Go(func() { s.serveSession(ctx, offer) })
		case offer.ChannelType() == "direct-tcpip":
			go s.forward(ctx, offer)
		default:
			_ = offer.Reject(ssh.UnknownChannelType, "Hearth serves only sessions and local forwarding")
		}
	}
}

// forward serves ssh's -L, -D and -W.
func (s server) forward(ctx context.Context, offer ssh.NewChannel) {
	var to struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}
	if err := ssh.Unmarshal(offer.ExtraData(), &to); err != nil || !s.isSandbox(to.Host) {
		_ = offer.Reject(ssh.Prohibited, "only the sandbox's own ports are forwarded; use localhost")
		return
	}
	port, err := s.client.DialPort(ctx, s.sandbox, int(to.Port))
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	channel, requests, err := offer.Accept()
	if err != nil {
		_ = port.Close()
		return
	}
	go ssh.DiscardRequests(requests)
	netconn.Join(channel, port)
}

func (s server) isSandbox(host string) bool {
	ip := net.ParseIP(host)
	return host == "localhost" || host == s.sandbox || ip.IsLoopback() || ip.IsUnspecified()
}
