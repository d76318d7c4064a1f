package harness

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

// JoinedFleet is an API node with a bucket, and only hosts that join with one token and have no credentials for it.
type JoinedFleet struct {
	API     *Node
	Bucket  *Bucket
	t       *testing.T
	token   string
	program string
	flags   []string
}

type JoinedMember struct {
	*Node
	ID string
}

// StartJoinedFleet takes the node whose Postgres and program it uses.
func StartJoinedFleet(t *testing.T, beside *Node) *JoinedFleet {
	f := &JoinedFleet{t: t, Bucket: StartBucket(t)}
	f.program = beside.Program
	f.flags = []string{
		"--database-url=" + beside.NewDatabase(t), "--pool-min=0", "--pool-max=0",
		"--object-store", f.Bucket.URL, "--object-store-region", BucketRegion,
	}
	f.API = f.AddAPINode()
	f.token = Must(f.API.CreateJoinToken(ctx, client.JoinTokenRequest{}))(t).Token
	return f
}

// AddAPINode starts one on the fleet's database and bucket.
func (f *JoinedFleet) AddAPINode(flags ...string) *Node {
	n := NewNode("api", "api-"+ident.New(), slices.Concat(f.flags, flags)...)
	n.Program = f.program
	n.BeforeHosts = true
	n.StartFor(f.t)
	return n
}

func (f *JoinedFleet) Join(flags ...string) JoinedMember {
	host := NewJoinedHost("joined-"+ident.New(), f.token, f.API)
	host.Program = f.API.Program
	host.Args = append(host.Args, flags...)
	before := Must(f.API.Hosts(ctx))(f.t).Hosts
	host.StartFor(f.t)
	added := slices.DeleteFunc(Must(f.API.Hosts(ctx))(f.t).Hosts, func(h client.Host) bool {
		return slices.ContainsFunc(before, func(old client.Host) bool { return old.ID == h.ID })
	})
	require.Len(f.t, added, 1)
	return JoinedMember{host, added[0].ID}
}

func (f *JoinedFleet) Drain(host JoinedMember) *client.Drained {
	return Must(f.API.Drain(ctx, host.ID, true))(f.t)
}

func (f *JoinedFleet) Open(host JoinedMember) { Must(f.API.Drain(ctx, host.ID, false))(f.t) }

// LoadingBytes is what the host has yet to load.
func (n *Node) LoadingBytes(t *testing.T) float64 { return n.Metric(t, "hearth_host_loading_bytes") }
