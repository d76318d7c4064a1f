package everyday

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/lib/apikey"
)

// The ways that targets name.
const (
	Host   = "host"
	CLI    = "cli"
	SSH    = "ssh"
	Curl   = "curl"
	Disk   = "disk"
	Volume = "volume"
	// DockerGVisor is Docker with a runtime that is called runsc.
	DockerGVisor = "docker_gvisor"
)

// SDKs are Hearth's own.
var SDKs = []string{"python", "python_async", "typescript"}

// way is an interface, or a baseline.
type way struct {
	name     string
	place    *place
	features []string
	// onlySmall marks one whose messages cannot hold a large input.
	onlySmall bool
	do        func(*job) error
}

func (w *way) offers(feature, size string) bool {
	if size == Tenth && w.name != Host && w.name != CLI {
		return false
	}
	return slices.Contains(w.features, feature) && (size == Small || !w.onlySmall)
}

// scripts has a shell line for each feature. The job is in its variables.
type scripts map[string]string

const throughPipe = `cat "$%s" | cat >"$%s"`

var hostScripts = scripts{
	"run":          `/bin/echo hello`,
	"exec":         `/bin/echo hello`,
	"upload":       fmt.Sprintf(throughPipe, "LOCAL", "REMOTE"),
	"stdin":        fmt.Sprintf(throughPipe, "LOCAL", "REMOTE"),
	"download":     fmt.Sprintf(throughPipe, "REMOTE", "LOCAL"),
	"stdout":       fmt.Sprintf(throughPipe, "REMOTE", "LOCAL"),
	"port":         fmt.Sprintf(throughPipe, "REMOTE", "LOCAL"),
	"upload_dir":   `mkdir "$REMOTE"; tar -C "$LOCAL" -c . | tar -C "$REMOTE" -x`,
	"download_dir": `mkdir "$LOCAL"; tar -C "$REMOTE" -c . | tar -C "$LOCAL" -x`,
	"list":         `find "$REMOTE" -ls`,
	"compose":      serveOnHost,
}

var cliScripts = scripts{
	"run":            `"$HEARTH" run -- /bin/echo hello`,
	"exec":           `"$HEARTH" exec "$ID" -- /bin/echo hello`,
	"upload":         `"$HEARTH" cp "$LOCAL" "$ID:$REMOTE"`,
	"stdin":          `"$HEARTH" exec -i "$ID" -- sh -c 'cat >"$0"' "$REMOTE" <"$LOCAL"`,
	"download":       `"$HEARTH" cp "$ID:$REMOTE" "$LOCAL"`,
	"stdout":         `"$HEARTH" exec "$ID" -- cat "$REMOTE" >"$LOCAL"`,
	"upload_dir":     `"$HEARTH" cp "$LOCAL" "$ID:$REMOTE"`,
	"download_dir":   `"$HEARTH" cp "$ID:$REMOTE" "$LOCAL"`,
	"snapshot":       `"$HEARTH" snapshot create "$ID"`,
	"suspend_resume": `"$HEARTH" suspend "$ID"; "$HEARTH" resume "$ID"`,
	"fork":           `"$HEARTH" fork "$ID"`,
	"rollback":       `"$HEARTH" rollback "$ID" "$SNAPSHOT"`,
	"changes":        `"$HEARTH" diff "$ID:$REMOTE" --since "$SNAPSHOT" | grep -x "added *$REMOTE/new"`,
	"browser":        `"$HEARTH" browser "$ID"`,
	"screenshot":     `"$HEARTH" screen save "$ID" -`,
	"click":          `"$HEARTH" screen click "$ID" 600 400`,
	"compose":        composeByCLI,
	"credentials":    credentialsByCLI,
	"entrypoint":     `"$HEARTH" rm "$("$HEARTH" create --template "$NAME" --entrypoint)"`,
}

var sshScripts = scripts{
	"exec":         `ssh -F "$SSH_CONFIG" "$ID.hearth" /bin/echo hello`,
	"upload":       `scp -F "$SSH_CONFIG" "$LOCAL" "$ID.hearth:$REMOTE"`,
	"stdin":        `ssh -F "$SSH_CONFIG" "$ID.hearth" "cat >$REMOTE" <"$LOCAL"`,
	"download":     `scp -F "$SSH_CONFIG" "$ID.hearth:$REMOTE" "$LOCAL"`,
	"stdout":       `ssh -F "$SSH_CONFIG" "$ID.hearth" cat "$REMOTE" >"$LOCAL"`,
	"upload_dir":   `scp -F "$SSH_CONFIG" -r "$LOCAL" "$ID.hearth:$REMOTE"`,
	"download_dir": `scp -F "$SSH_CONFIG" -r "$ID.hearth:$REMOTE" "$LOCAL"`,
}

// The token goes through a pipe, since anyone may read a command line.
var curlScripts = scripts{
	"port": `printf 'X-Hearth-Traffic-Token: %s' "$TOKEN" |
		curl -fsS -H @- -H "X-Hearth-Sandbox: $ID" -H "X-Hearth-Port: $PORT" -o "$LOCAL" "$HEARTH_URL$REMOTE"`,
}

// findWays puts each baseline before the ways that are compared with it.
func (r *run) findWays() {
	disk := &place{dir: diskDir, exec: r.inSandbox}
	r.ways = []*way{
		r.byScripts(Host, &place{dir: r.dir, exec: r.onHost()}, hostScripts),
		r.inside(Disk, disk),
		r.inside(Volume, &place{dir: volumeDir, exec: r.inSandbox}),
		r.byREST(disk),
		r.byScripts(CLI, disk, cliScripts),
		r.byMCP(disk),
	}
	r.add(Curl, func() (*way, error) {
		return r.byScripts(Curl, disk, curlScripts), second(exec.LookPath("curl"))
	})
	r.add(SSH, func() (*way, error) { return r.bySSH(disk) })
	for _, d := range drivers {
		r.add(d.name, func() (*way, error) { return r.byDriver(d, disk) })
	}
	r.addDocker()
}

// add notes why a way cannot be had, if it cannot.
func (r *run) add(name string, start func() (*way, error)) {
	w, err := start()
	if err != nil {
		r.report.NotRun[name] = err.Error()
		return
	}
	r.ways = append(r.ways, w)
}

// environment points every interface at the node.
func (r *run) environment() []string {
	self, _ := os.Executable() // the CLI's rows then fail
	return append(os.Environ(),
		"HEARTH="+self, "HEARTH_URL="+r.URL, "HEARTH_API_KEY="+r.Key,
		"E2B_API_URL="+r.URL, "E2B_SANDBOX_URL="+r.URL, "E2B_API_KEY="+apikey.E2B(r.Key),
		"TOKEN="+r.sandbox.TrafficToken, "PORT="+filesPort, "SSH_CONFIG="+r.dir+"/ssh_config")
}

func (r *run) runScript(script string, variables ...string) error {
	cmd := exec.CommandContext(r.ctx, "sh", "-ec", script)
	cmd.Env = append(r.environment(), variables...)
	return second(output(cmd))
}

// byScripts takes variables that override the job's.
func (r *run) byScripts(name string, at *place, lines scripts, variables ...string) *way {
	return &way{name: name, place: at, features: slices.Collect(maps.Keys(lines)), do: func(j *job) error {
		own := []string{
			"ID=" + j.Sandbox, "LOCAL=" + j.Local, "REMOTE=" + j.Remote, "SNAPSHOT=" + j.Snapshot, "NAME=" + j.Name,
		}
		return r.runScript(lines[j.Feature], append(own, variables...)...)
	}}
}

func (r *run) bySSH(at *place) (*way, error) {
	_, missing := exec.LookPath("scp")
	return r.byScripts(SSH, at, sshScripts), cmp.Or(missing, r.runScript(`"$HEARTH" ssh --config >"$SSH_CONFIG"`))
}

// inside has the features that are a sandbox's own work on files.
func (r *run) inside(name string, at *place) *way {
	lines := scripts{
		"untar": `mkdir "$2"; tar -C "$2" -xf "$1.tar"`,
		"grep":  `grep -r 'no such text' "$1" || [ $? = 1 ]`,
	}
	return &way{name: name, place: at, features: slices.Collect(maps.Keys(lines)), do: func(j *job) error {
		return second(at.sh(lines[j.Feature], j.Remote, j.scratch))
	}}
}
