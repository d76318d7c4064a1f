package harness

import (
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/node/postgres"
)

const socketName = "/.s.PGSQL.5432"

// standby is a read-only copy of a node's private database.
type standby struct {
	socket string
	Stop   func()
}

func (n *Node) StartStandby(t *testing.T) standby {
	dir := Must(os.MkdirTemp("/var/tmp", "hearth-standby"))(t)
	server := &postgres.Server{Dir: dir + "/copy", RunDir: dir, Log: slog.Default()}
	stop := sync.OnceFunc(func() {
		require.NoError(t, server.Stop())
		require.NoError(t, os.RemoveAll(dir))
	})
	t.Cleanup(stop)
	version := strings.TrimSpace(string(Must(os.ReadFile(n.Dir + "/postgres/data/PG_VERSION"))(t)))
	const script = `"$1/pg_basebackup" -h "$2" -U hearth -D "$3/copy/data" --checkpoint=fast --no-slot --no-sync
		touch "$3/copy/data/standby.signal"; chown -R postgres: "$3/copy"; chmod 711 "$3"`
	backup := exec.Command("sh", "-ec", script, "sh", Must(postgres.FindBin(version))(t), n.Postmaster(t)[4], dir)
	out, err := backup.CombinedOutput()
	require.NoError(t, err, string(out))
	require.NoError(t, server.Start(ctx))
	return standby{socket: server.Dir + socketName, Stop: stop}
}

// HideDatabase ends every connection to the private database and hides its socket, while the server runs on.
func (n *Node) HideDatabase(t *testing.T) (show func()) {
	conn := Must(pgx.Connect(ctx, n.DatabaseURL(t)))(t)
	defer conn.Close(ctx)
	socket := n.Dir + "/postgres" + socketName
	require.NoError(t, os.Rename(socket, socket+".cut"))
	Must(conn.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`))(t)
	return func() { require.NoError(t, os.Rename(socket+".cut", socket)) }
}

// PointDatabaseAt makes the database's address lead to a standby. Moving it back ends no connection.
func (n *Node) PointDatabaseAt(t *testing.T, s standby) (moveBack func()) {
	moveBack = n.HideDatabase(t)
	require.NoError(t, os.Symlink(s.socket, n.Dir+"/postgres"+socketName))
	return moveBack
}
