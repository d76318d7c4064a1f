package everyday

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
)

// The feature "compose" starts a web server as one service's own command, fetches a page from another service, and
// deletes both.
const composeFile = `services:
  main: {image: base, command: sleep 1d}
  web: {image: base, command: python3 -m http.server -d /srv 8000}`

const serveOnHost = `cd "$LOCAL"; touch log
	python3 -u -m http.server -b 127.0.0.1 0 >log 2>&1 &
	trap 'kill $!' EXIT
	until url=$(grep -o 'http://[^)]*' log); do kill -0 $!; sleep 0.01; done
	curl -fsS --noproxy '*' "$url"`

const composeByCLI = `project=$("$HEARTH" compose up "$LOCAL")
	trap '"$HEARTH" compose down "$project"' EXIT
	"$HEARTH" compose exec "$project" main -- curl -fsS web:8000`

// The feature "credentials" stores a secret, and has a sandbox's gateway use it. No request is sent.
const policyFile = `credentials: [{host: git.test, basic: {username: git, password: "${secret:%s}"}}]`

const credentialsByCLI = `echo token | "$HEARTH" secret set "$NAME" --host git.test
	"$HEARTH" egress set "$ID" --network "$LOCAL/policy.yaml"`

func (r *run) writeSettings(j *job) error {
	return errors.Join(
		os.Mkdir(j.Local, 0o700),
		os.WriteFile(j.Local+"/compose.yaml", []byte(composeFile), 0o600),
		os.WriteFile(j.Local+"/policy.yaml", fmt.Appendf(nil, policyFile, j.Name), 0o600),
	)
}

func (r *run) composeByREST(*job) error {
	reply, err := r.c.CreateProject(r.ctx, client.ComposeRequest{
		Files: []string{"c.yaml"}, Texts: map[string]string{"c.yaml": composeFile, ".env": ""},
	})
	if err != nil {
		return err
	}
	if reply.Project == nil {
		return fmt.Errorf("the server has asked for %v", reply.Needs)
	}
	fetchErr := r.stream(reply.Project.Services["main"].ID, nil, io.Discard, "curl", "-fsS", "web:8000")
	return cmp.Or(fetchErr, r.c.DeleteProject(r.ctx, reply.Project.ID))
}

func (r *run) credentialsByREST(j *job) error {
	_, err := r.c.PutSecret(r.ctx, j.Name, client.SecretRequest{Value: "token", Hosts: []string{"git.test"}})
	if err != nil {
		return err
	}
	basic := &apitype.BasicCredential{Username: "git", Password: "${secret:" + j.Name + "}"}
	policy := client.Network{Credentials: []client.Credential{{Host: "git.test", Basic: basic}}}
	return second(r.c.SetNetwork(r.ctx, j.Sandbox, policy))
}

func (r *run) removeCredentials(j *job) error {
	return errors.Join(second(r.c.SetNetwork(r.ctx, j.Sandbox, client.Network{})), r.c.DeleteSecret(r.ctx, j.Name))
}

// buildWithCommand makes what the feature "entrypoint" starts and deletes, unless an earlier sample has.
func (r *run) buildWithCommand(j *job) error {
	if r.hasTemplate {
		return nil
	}
	const dockerfile = "FROM base\n" + `CMD ["sleep", "1d"]`
	build, err := r.c.StartBuild(r.ctx, client.BuildRequest{Name: j.Name, Dockerfile: dockerfile})
	if err != nil {
		return err
	}
	r.hasTemplate = true
	r.later(func() { _ = r.c.DeleteTemplate(r.ctx, j.Name) })
	return second(r.c.FollowBuild(r.ctx, build.ID, func(client.LogLine) {}))
}

func (r *run) entrypointByREST(j *job) error {
	sb, err := r.c.Create(r.ctx, client.CreateRequest{Template: j.Name, Entrypoint: true})
	if err != nil {
		return err
	}
	return r.c.Delete(r.ctx, sb.ID)
}
