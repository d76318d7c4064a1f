//go:build fleet

package fleet

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/apikey"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/netconn"
	"github.com/hearth-sandbox/hearth/internal/lib/testnet"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/internal/node/postgres"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const (
	bridgeIP      = "10.88.0.1"
	fleetDatabase = "postgres://hearth@" + bridgeIP + "/postgres?sslmode=disable"
	objectStore   = "http://" + bridgeIP + ":8333/hearth"
)

// fleetLimit is a limit of time, made longer for the emulated host and for a slow machine.
func fleetLimit(limit time.Duration) time.Duration { return Deadline(limit, 20*limit) }

func shell(t *testing.T, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = RepoDir, append(os.Environ(), "PATH="+BinDir+"/fleet:"+BinDir+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, out)
	return string(out)
}

// daemon runs one of the fleet's outside programs until the test ends or stop is called.
func daemon(t *testing.T, program string, args ...string) (stop func()) {
	cmd := exec.Command(BinDir+"/fleet/"+program, args...)
	require.NoError(t, cmd.Start())
	stop = sync.OnceFunc(func() { Kill(cmd) })
	t.Cleanup(stop)
	return stop
}

type fleet struct {
	t           *testing.T
	postgres    *postgres.Server
	db          pgtest.DB
	apis, hosts []*Node
	hostTimeout time.Duration
	s3Dir       string
	stopS3      func()
	// cycles counts each worker's acknowledged suspends.
	cycles [2]atomic.Int64
}

func (f *fleet) startS3() {
	f.stopS3 = daemon(f.t, "weed", "mini", "-dir="+f.s3Dir, "-ip="+bridgeIP,
		"-master.telemetry=false", "-admin.ui=false", "-webdav=false", "-master.volumeSizeLimitMB=1024")
	options := &minio.Options{Creds: credentials.NewEnvAWS(), Region: "us-east-1", MaxRetries: 1}
	s3 := Must(minio.New(bridgeIP+":8333", options))(f.t)
	Eventually(f.t, "S3 stores an object", func() bool {
		bounded, cancel := context.WithTimeout(ctx, fleetLimit(3*time.Second))
		defer cancel()
		_ = s3.MakeBucket(bounded, "hearth", minio.MakeBucketOptions{}) // after a restart it exists
		probe := bytes.NewReader(make([]byte, 1<<16))
		_, err := s3.PutObject(bounded, "hearth", "probe", probe, probe.Size(), minio.PutObjectOptions{})
		return err == nil
	})
}

// startFleet gives each node a network namespace of its own on one bridge, where Postgres and S3 listen.
func startFleet(t *testing.T) *fleet {
	shell(t, "ip link add fleet type bridge; ip addr add "+bridgeIP+"/24 dev fleet; ip link set fleet up")
	dir := Must(os.MkdirTemp("/var/tmp", "hearth-fleet"))(t)
	require.NoError(t, os.Chmod(dir, 0o711))
	f := &fleet{
		t:           t,
		postgres:    &postgres.Server{Dir: dir + "/data", RunDir: dir, Log: slog.Default()},
		hostTimeout: fleetLimit(3 * time.Second),
		s3Dir:       t.TempDir(),
	}
	require.NoError(t, f.postgres.Start(ctx))
	t.Cleanup(func() {
		require.NoError(t, f.postgres.Stop())
		_ = os.RemoveAll(dir)
	})
	f.db = pgtest.DB{URL: f.postgres.URL()}
	ServeTCP(t, bridgeIP+":5432", func(c net.Conn) {
		if server, err := net.Dial("unix", dir+"/postgres/.s.PGSQL.5432"); err == nil {
			netconn.Join(c.(*net.TCPConn), server.(*net.UnixConn))
		}
	})
	dns := Must(testnet.StartResolver(bridgeIP + ":0"))(t)
	t.Cleanup(dns.Close)
	dns.Set("*.cdn.test", "A", CDNIP)
	// SeaweedFS and the nodes that have the database read the same pair.
	t.Setenv("AWS_ACCESS_KEY_ID", ident.New())
	t.Setenv("AWS_SECRET_ACCESS_KEY", ident.New())
	f.startS3()

	key := apikey.New()
	database := "--database-url=" + fleetDatabase
	for i, role := range []string{"api", "api", "host", "host", "host"} {
		name, ip := "hearth-"+ident.New(), fmt.Sprint("10.88.0.", 10+i)
		shell(t, fmt.Sprintf(`ip netns add %[1]s
			ip link add node%[2]d master fleet up type veth peer eth0 netns %[1]s
			ip link set node%[2]d up
			ip -n %[1]s addr add %[3]s/24 dev eth0
			ip -n %[1]s link set eth0 up
			ip -n %[1]s link set lo up
			ip -n %[1]s route add default via %[4]s`, name, i, ip, bridgeIP))
		t.Cleanup(func() { shell(t, "ip netns delete "+name) })
		n := f.newMember(role, fmt.Sprint("fleet", i), database)
		n.Args = append(n.Args, "--listen", ip+":7070")
		n.URL, n.Enter = "http://"+ip+":7070", []string{"nsenter", "--net=/run/netns/" + name}
		if slices.Contains(n.Args, database) {
			n.Args = append(n.Args, "--object-store", objectStore, "--object-store-region=us-east-1")
		} else {
			n.Enter = append(n.Enter, "env", "AWS_ACCESS_KEY_ID=wrong", "AWS_SECRET_ACCESS_KEY=wrong")
		}
		if role == "api" {
			n.Args = append(n.Args, "--admin-key", key, "--host-timeout", f.hostTimeout.String(),
				"--pool-min=1", "--pool-max=1")
			n.BeforeHosts = true
			f.apis = append(f.apis, n)
		} else {
			n.Args = append(n.Args, "--peer-listen", ip+":7071", "--volume-dir", dir+"/volumes",
				"--egress-resolver", dns.Address)
			f.hosts = append(f.hosts, n)
		}
		n.StartFor(t)
	}
	return f
}

// newMember gives the database to the API nodes and to the second host. The other two hosts join with a token.
func (f *fleet) newMember(role, name, database string) *Node {
	if role == "api" || len(f.hosts) == 1 {
		return NewNode(role, name, database)
	}
	token := Must(f.apis[0].CreateJoinToken(ctx, client.JoinTokenRequest{}))(f.t)
	return NewJoinedHost(name, token.Token, f.apis...)
}

// outlivesRelay has each API node in turn go away for longer than a lease, so that each joined host has to move.
func (f *fleet) outlivesRelay(kept Box) {
	for i, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		gone, other := f.apis[i], f.apis[1-i]
		require.NoError(f.t, gone.Cmd.Process.Signal(signal))
		time.Sleep(fleetLimit(2*time.Second) + 10*time.Second + f.hostTimeout)
		for _, host := range Must(other.Hosts(ctx))(f.t).Hosts {
			assert.True(f.t, host.Alive, "host %s, after %v to a relay", host.ID, signal)
		}
		kept.Node = other
		assert.Equal(f.t, "kept", kept.Sh("echo kept"))
		if signal == syscall.SIGSTOP {
			require.NoError(f.t, gone.Cmd.Process.Signal(syscall.SIGCONT))
		} else {
			<-gone.Exited
			require.NoError(f.t, gone.Launch())
		}
		f.recovers(fmt.Sprintf("an API node and its relay got %q", signal))
	}
}

func (f *fleet) idOf(n *Node) string {
	hosts := Must(f.apis[0].Hosts(ctx))(f.t).Hosts
	return hosts[slices.IndexFunc(hosts, func(h client.Host) bool {
		return strings.HasPrefix(n.URL, "http://"+strings.TrimSuffix(h.Address, "1"))
	})].ID
}

// on returns a sandbox on that host.
func (f *fleet) on(n *Node, req client.CreateRequest) (b Box) {
	Eventually(f.t, "a sandbox lands on the host", func() bool {
		b = f.apis[0].NewBox(f.t, req)
		if b.Host != f.idOf(n) {
			require.NoError(f.t, f.apis[0].Delete(ctx, b.ID))
			time.Sleep(200 * time.Millisecond)
		}
		return b.Host == f.idOf(n)
	})
	return b
}

func (f *fleet) recovers(fault string) {
	start := time.Now()
	for _, api := range f.apis {
		Eventually(f.t, "creates recover", func() bool {
			sb, err := api.Create(ctx, client.CreateRequest{Command: &client.CommandRequest{Argv: []string{"true"}}})
			return err == nil && api.Delete(ctx, sb.ID) == nil
		})
	}
	took := time.Since(start).Round(time.Millisecond)
	f.t.Logf("after %s, creates worked through both API nodes within %s", fault, took)
	assert.Less(f.t, time.Since(start), fleetLimit(5*time.Second), fault)
	for i := range f.cycles {
		before := f.cycles[i].Load()
		Eventually(f.t, "the load goes on", func() bool { return f.cycles[i].Load() > before })
	}
}

const countIntoVolume = `exec 3<> <(:); while :; do echo $((n += 1)) >> /v/$HOSTNAME; read -t 0.3 -u 3; done`

// load keeps one sandbox at a time going through suspends and resumes, and checks that it never goes back in time or
// changes hands.
func (f *fleet) load(running context.Context, worker int, apis []*client.Client) {
	random, owner := rand.New(rand.NewPCG(uint64(worker), 7)), ident.New()
	try := func(fn func(context.Context, *client.Client) error) error {
		bounded, cancel := context.WithTimeout(ctx, fleetLimit(15*time.Second))
		defer cancel()
		return fn(bounded, apis[random.IntN(2)])
	}
	for running.Err() == nil {
		var sb *client.Sandbox
		err := try(func(ctx context.Context, c *client.Client) (err error) {
			sb, err = c.Create(ctx, client.CreateRequest{
				TimeoutSeconds: new(3600),
				Env:            map[string]string{"OWNER": owner},
				Volumes:        []client.Mount{{Name: "ticks", Path: "/v"}},
				Command:        &client.CommandRequest{Background: true, Shell: countIntoVolume},
			})
			return err
		})
		if err != nil {
			time.Sleep(200 * time.Millisecond)
			continue
		}
		for written, stored := 0, false; running.Err() == nil; time.Sleep(500 * time.Millisecond) {
			err := try(func(ctx context.Context, c *client.Client) error {
				if _, err := c.Resume(ctx, sb.ID, client.ResumeRequest{}); err != nil {
					return err
				}
				stored = false
				const appendOwner = "echo $OWNER >> log; sort -u log; wc -l < log"
				result, err := c.Run(ctx, sb.ID, client.CommandRequest{Shell: appendOwner})
				if err != nil {
					return err
				}
				fields := strings.Fields(result.Stdout)
				lines, _ := strconv.Atoi(fields[1])
				assert.True(f.t, fields[0] == owner && lines > written,
					"sandbox %s says %q after %d writes", sb.ID, result.Stdout, written)
				written = lines
				time.Sleep(500 * time.Millisecond)
				_, err = c.Suspend(ctx, sb.ID)
				if err == nil {
					stored = true
					f.cycles[worker].Add(1)
				}
				return err
			})
			stored = stored && (err == nil || client.IsCode(err, "sandbox_not_running"))
			if err != nil && strings.Contains(err.Error(), "is lost") {
				assert.False(f.t, stored, "an acknowledged suspend was lost")
				break
			}
			assert.False(f.t, client.IsCode(err, "snapshot_unusable") || client.IsCode(err, "sandbox_not_found"), err)
		}
	}
}

func TestFleetSurvivesFaults(t *testing.T) {
	StartOrigin(t, CDNIP, OriginCA, nil)
	f := startFleet(t)
	api := f.apis[0]

	traveller := f.on(f.hosts[0], client.CreateRequest{Network: new(Allowing("good.cdn.test"))})
	traveller.StartCounter()
	traveller.Write("file", "came along")
	assert.Contains(t, api.RunCLI(t, "host", "drain", traveller.Host), "Moved 1 sandboxes")
	assert.NotEqual(t, traveller.Host, Must(api.Get(ctx, traveller.ID))(t).Host)
	traveller.Node = f.apis[1]
	assert.Equal(t, []any{2, "came along"}, []any{traveller.Count(), traveller.Read("file")})
	assert.Contains(t, traveller.Curl("https://good.cdn.test https://bad.cdn.test"), GoodReply+"Hearth refused")
	traveller.Suspend()
	api.RunCLI(t, "host", "undrain", traveller.Host)
	upload := Must(api.Upload(ctx, Tar(t, Busybox(t)...)))(t)
	api.MustBuild(t, client.BuildRequest{Name: "everywhere", Dockerfile: "FROM scratch\nCOPY . /", Context: upload.ID})
	Must(api.SetPool(ctx, "everywhere", client.PoolRequest{Min: 1}))(t)
	Eventually(t, "every host warms a template that one built", func() bool {
		return Must(api.Pool(ctx, "everywhere", client.Size{}))(t).Ready == 3
	})
	require.NoError(t, api.DeleteTemplate(ctx, "everywhere"))

	Must(api.CreateVolume(ctx, client.VolumeRequest{Name: "ticks"}))(t)
	running, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for worker := range f.cycles {
		clients := []*client.Client{f.apis[0].Client, f.apis[1].Client}
		workers.Go(func() { f.load(running, worker, clients) })
	}

	f.outlivesRelay(f.on(f.hosts[0], client.CreateRequest{}))

	killed, cut := f.on(f.hosts[1], client.CreateRequest{}), f.on(f.hosts[2], client.CreateRequest{})
	f.hosts[1].Stop(t, syscall.SIGKILL)
	shell(t, "ip link set node4 down")
	for _, b := range []Box{killed, cut} {
		Eventually(t, "a silent host's sandbox is lost", func() bool { return b.CurrentState() == "lost" })
		assert.Equal(t, "sandbox.lose", Must(api.Audit(ctx, client.AuditOptions{Target: b.ID}))(t).Entries[0].Action)
	}
	f.recovers("one host was killed and another cut off")
	require.NotEmpty(t, Processes(cut.ID), "a host that is cut off cannot know")
	shell(t, "ip link set node4 up")
	require.NoError(t, f.hosts[1].Launch())
	Eventually(t, "both destroy what they lost", func() bool {
		return len(Processes(cut.ID))+len(Processes(killed.ID)) == 0
	})
	assert.Equal(t, "lost", cut.CurrentState())
	f.recovers("both came back")

	steady := f.on(f.hosts[0], client.CreateRequest{})
	s := steady.Start(client.CommandRequest{Argv: []string{"cat"}, OpenStdin: true})
	require.NoError(t, f.postgres.Stop())
	start := time.Now()
	Refused(t, "unavailable", ErrorOf(api.Create(ctx, client.CreateRequest{})))
	assert.Less(t, time.Since(start), fleetLimit(2*time.Second), "a create fails fast")
	time.Sleep(12*time.Second + f.hostTimeout) // longer than a lease and that timeout together
	require.NoError(t, api.Input(ctx, steady.ID, s.Command.ID, strings.NewReader("still here"), false))
	ReadUntil(t, s, "still here")
	require.NoError(t, f.postgres.Start(ctx))
	f.recovers("Postgres was down")

	f.db.SQL(t, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE query LIKE 'LISTEN%' OR query = '-- ping'`)
	f.recovers("the LISTEN connections were dropped")

	sleeper := api.NewBox(t, client.CreateRequest{})
	sleeper.Suspend()
	f.stopS3()
	Refused(t, "unavailable", ErrorOf(api.Suspend(ctx, steady.ID)))
	Refused(t, "unavailable", ErrorOf(api.CreateSnapshot(ctx, steady.ID, client.SnapshotRequest{})))
	Refused(t, "unavailable", ErrorOf(api.Fork(ctx, steady.ID, client.ForkRequest{})))
	assert.Equal(t, "unharmed", steady.Sh("echo unharmed"))
	unshared := api.TryBuild(t, client.BuildRequest{Name: "unshared", From: "base", Dockerfile: "ENV A=b"})
	assert.Contains(t, unshared.Error, "the object store is unavailable")
	sleeper.Resume()
	assert.Equal(t, "awake", sleeper.Sh("echo awake"))
	f.startS3()
	f.recovers("S3 was down")
	assert.Equal(t, "running", steady.CurrentState(), "no outage of Postgres makes a host dead")
	stop()
	workers.Wait()

	traveller.Resume()
	assert.Equal(t, 3, traveller.Count())
	// Each guest has been counting into a shared volume. The count never steps back, even where a resume was given up.
	for _, file := range Must(api.ReadVolumeDir(ctx, "ticks", "/", 1))(t).Files {
		last, back := 0, 0
		for field := range strings.FieldsSeq(api.ReadVolume(t, "ticks", file.Path)) {
			n := Must(strconv.Atoi(field))(t)
			if n <= last {
				back++
			}
			last = n
		}
		assert.Zero(t, back, "%s ran twice", file.Path)
	}
	for _, sb := range Must(api.List(ctx, client.ListOptions{}))(t).Sandboxes {
		require.NoError(t, api.Delete(ctx, sb.ID))
	}
	require.NoError(t, api.DeleteVolume(ctx, "ticks"))
	Eventually(t, "nothing has leaked", func() bool {
		leaks := func(n *Node) bool { return len(n.Instances()) != 1 || len(n.SavedStates()) > 0 }
		return Must(api.Tenant(ctx, ""))(t).Use == client.Use{} && !slices.ContainsFunc(f.hosts, leaks)
	})
	assert.Greater(t, len(ObjectsIn(t, objectStore)), 10)
	CollectBucket(t, fleetDatabase, objectStore, 0)
	assert.Equal(t, []string{"hearth-cluster", "probe"}, ObjectsIn(t, objectStore), "the probe is not the cluster's")
}
