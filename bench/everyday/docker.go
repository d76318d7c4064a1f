package everyday

import (
	"errors"
	"os"
	"strings"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

var dockerScripts = scripts{
	"run":          `docker run --rm --network=none --runtime="$RUNTIME" "$IMAGE" /bin/echo hello`,
	"exec":         `docker exec "$ID" /bin/echo hello`,
	"upload":       `docker cp "$LOCAL" "$ID:$REMOTE"`,
	"stdin":        `docker exec -i "$ID" sh -c 'cat >"$0"' "$REMOTE" <"$LOCAL"`,
	"download":     `docker cp "$ID:$REMOTE" "$LOCAL"`,
	"stdout":       `docker exec "$ID" cat "$REMOTE" >"$LOCAL"`,
	"upload_dir":   `docker cp "$LOCAL" "$ID:$REMOTE"`,
	"download_dir": `docker cp "$ID:$REMOTE" "$LOCAL"`,
}

// packPrograms prints a tar of the sandbox's own programs and their libraries, so that Docker runs the same ones.
const packPrograms = `programs=$(cd /usr/bin; realpath -s sh cat echo sleep tar mkdir rm find sort xargs cksum)
	tar -ch --hard-dereference $programs /bin/echo $(ldd $programs | grep -o '/lib[^ ]*' | sort -u) 2>/dev/null`

// addDocker uses only a daemon that it has been pointed at, since it makes an image and containers there.
func (r *run) addDocker() {
	image := "hearth-everyday:" + ident.New()
	if err := r.importImage(image); err != nil {
		r.report.NotRun["docker"] = err.Error()
		return
	}
	r.add("docker_runc", func() (*way, error) { return r.byDocker("docker_runc", "runc", image) })
	r.add(DockerGVisor, func() (*way, error) { return r.byDocker(DockerGVisor, "runsc", image) })
}

func (r *run) importImage(image string) error {
	if os.Getenv("DOCKER_HOST") == "" {
		return errors.New("DOCKER_HOST is not set")
	}
	root, err := r.inSandbox(nil, "sh", "-ec", packPrograms)
	if err != nil {
		return err
	}
	docker := r.onHost("docker")
	if _, err := docker(strings.NewReader(root), "import", "-", image); err != nil {
		return err
	}
	r.later(func() { _, _ = docker(nil, "rmi", image) })
	return nil
}

func (r *run) byDocker(name, runtime, image string) (*way, error) {
	docker := r.onHost("docker")
	id, err := docker(nil, "run", "--detach", "--network=none", "--runtime="+runtime, "--workdir=/work", image,
		"sleep", "1d")
	if err != nil {
		return nil, err
	}
	id = strings.TrimSpace(id)
	r.later(func() { _, _ = docker(nil, "rm", "--force", id) })
	at := &place{dir: "/work", exec: r.onHost("docker", "exec", "--interactive", id)}
	return r.byScripts(name, at, dockerScripts, "ID="+id, "RUNTIME="+runtime, "IMAGE="+image), nil
}
