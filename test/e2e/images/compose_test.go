package images

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// composeFolder has a project whose files may name the image ${BOX}, and a tenant of its own.
type composeFolder struct {
	t        *testing.T
	node     *Node
	dir, box string
}

func newComposeFolder(t *testing.T, files map[string]string) composeFolder {
	f := composeFolder{t: t, node: Shared.As(t, ident.New(), "admin"), dir: t.TempDir()}
	f.box = StartRegistry(t).Push(t, "box", Image(t, v1.Config{Cmd: []string{"sleep", "3600"}}, Busybox(t)))
	for name, text := range files {
		f.write(name, text)
	}
	return f
}

func (f composeFolder) write(name, text string) {
	require.NoError(f.t, os.MkdirAll(filepath.Dir(filepath.Join(f.dir, name)), 0o755))
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o644))
}

func (f composeFolder) tryUp(flags ...string) (stdout, stderr string, code int) {
	args := []string{"compose", "up", f.dir, "--json", "--memory-mib=128", "--disk-mib=64", "--wait-timeout=1h"}
	cmd := f.node.CLI(append(args, flags...)...)
	cmd.Env = append(cmd.Env, "BOX="+f.box, "HEARTH_API_KEY="+f.node.APIKey)
	return Capture(f.t, cmd)
}

// up returns the services, and the log of the builds and pulls.
func (f composeFolder) up(flags ...string) (map[string]Box, string) {
	stdout, stderr, code := f.tryUp(flags...)
	require.Zero(f.t, code, stderr)
	var project client.Project
	require.NoError(f.t, json.Unmarshal([]byte(stdout), &project))
	services := map[string]Box{}
	for name, sb := range project.Services {
		services[name] = f.node.Own(f.t, &sb)
	}
	return services, stderr
}

func (f composeFolder) sandboxes() []client.Sandbox {
	return Must(f.node.List(ctx, client.ListOptions{}))(f.t).Sandboxes
}

func reaches(from Box, address string) bool {
	return *from.Run(client.CommandRequest{Shell: "busybox timeout 20 wget -qO- " + address}).ExitCode == 0
}

var shop = map[string]string{
	"compose.yaml": `
services:
  main:
    build: {context: main, args: [BOX], target: task}
    depends_on:
      web: {condition: service_healthy}
      seed: {condition: service_completed_successfully}
    command: [sh, -c, 'wget -qO /tmp/at-start web:8000; sleep 3600']
    env_file: main.env
    user: app
    working_dir: /tmp
    volumes: ["orders:/orders:ro", "./notes/motd:/etc/motd:ro"]
    secrets: [token]
  web:
    image: ${BOX}
    command: sh -c 'sleep 1; exec httpd -f -p 8000 -h /site'
    healthcheck: {test: wget -qO- localhost:8000, interval: 1s, retries: 300}
    volumes: ["./site:/site"]
    networks: {default: {aliases: [shop.example]}, back: {}}
  seed:
    image: ${BOX}
    command: sh -c 'echo first > /orders/1; exec httpd -p 80 -h /orders'
    volumes: ["orders:/orders"]
    networks: {back: {ipv4_address: 10.5.0.9}}
networks:
  back: {internal: true, ipam: {config: [{subnet: 10.5.0.0/24}]}}
volumes: {orders: {}}
secrets:
  token: {environment: TOKEN}
`,
	".env":            "TOKEN=sesame\n",
	"main.env":        "GREETING=open ${TOKEN}\n",
	"main/Dockerfile": "ARG BOX\nFROM ${BOX} AS task\nCOPY task /\nRUN mkdir /built\nFROM scratch\n",
	"main/task":       "one",
	"site/index.html": "welcome",
	"notes/motd":      "hello",
}

func TestComposeTask(t *testing.T) {
	f := newComposeFolder(t, shop)
	first, log := f.up("--timeout=1h")
	assert.Contains(t, log, "mkdir /built")
	main, web, seed := first["main"], first["web"], first["seed"]

	t.Log("it is ready as the file says")
	Eventually(t, "main has fetched the page", func() bool { return main.Sh("cat /tmp/at-start || true") == "welcome" })
	assert.Equal(t, "app /tmp open sesame", main.Sh(`echo $(id -un) $PWD $GREETING`))
	assert.Equal(t, "one"+"hello"+"sesame"+"first", main.Sh(`cat /task /etc/motd /run/secrets/token /orders/1`))
	assert.Equal(t, "refused", main.AsRoot("(echo > /orders/2 || echo > /etc/motd) 2>/dev/null || echo refused"))
	assert.Equal(t, "refused", main.Sh("ls /.hearth 2>/dev/null || echo refused"))

	t.Log("services meet only on the networks that they share")
	assert.Equal(t, "welcome", main.Sh("wget -qO- shop.example:8000"))
	assert.Equal(t, "first", web.Sh("wget -qO- 10.5.0.9/1"))
	assert.Contains(t, main.Sh("busybox nc web 9 2>&1 || true"), "refused", "a closed port is seen to be closed")
	assert.Contains(t, main.Sh("busybox nc web 52 2>&1 || true"), "refused", "the agent is no peer's to call")
	assert.Contains(t, main.AsRoot("busybox ping -c 1 web"), "1 packets received")
	assert.False(t, reaches(main, "10.5.0.9/1"))
	webAddress := main.Sh("grep shop.example /etc/hosts | busybox cut -f1") + ":8000"
	assert.True(t, reaches(main, webAddress))
	assert.False(t, reaches(f.node.FromImage(t, f.box), webAddress), "another sandbox of the tenant")
	copied := f.node.Own(t, &Must(f.node.Fork(ctx, main.ID, client.ForkRequest{}))(t).Sandboxes[0])
	assert.False(t, reaches(copied, webAddress), "a fork")
	require.NoError(t, f.node.Delete(ctx, copied.ID))

	t.Log("they share one policy")
	const outside = CDNIP + "/v2/"
	assert.True(t, reaches(web, outside))
	assert.False(t, reaches(seed, outside), "its only network is internal")
	Must(f.node.SetNetwork(ctx, main.ID, client.Network{Default: "deny"}))(t)
	assert.False(t, reaches(web, outside))
	assert.True(t, reaches(main, "web:8000"))
	Must(f.node.AllowHost(ctx, main.ID, CDNIP))(t)
	assert.True(t, reaches(web, outside))
	assert.False(t, reaches(seed, outside))

	t.Log("a second run builds and pulls nothing, and has a network of its own")
	builds := len(Must(f.node.Builds(ctx, "", ""))(t).Builds)
	second, log := f.up("--timeout=1h")
	assert.Empty(t, log)
	assert.Len(t, Must(f.node.Builds(ctx, "", ""))(t).Builds, builds)
	second["web"].Sh("echo changed > /site/index.html")
	assert.Equal(t, "changed", second["main"].Sh("wget -qO- web:8000"))
	assert.Equal(t, "welcome", main.Sh("wget -qO- web:8000"))

	t.Log("a resume of one wakes all, and links them again")
	Must(f.node.Suspend(ctx, web.ID))(t)
	Must(f.node.Suspend(ctx, main.ID))(t)
	Must(f.node.Resume(ctx, main.ID, client.ResumeRequest{}))(t)
	assert.Equal(t, "welcome", f.node.RunCLI(t, "compose", "exec", main.Project, "main", "wget", "-qO-", "web:8000"))

	t.Log("they end together")
	require.NoError(t, f.node.Delete(ctx, seed.ID))
	Refused(t, apitype.CodeSandboxNotFound, ErrorOf(f.node.Get(ctx, main.ID)))
	assert.Regexp(t, `(?s)main .*seed .*web `, f.node.RunCLI(t, "compose", "ps", second["main"].Project))
	f.node.RunCLI(t, "compose", "down", second["main"].Project)
	Refused(t, apitype.CodeSandboxNotFound, ErrorOf(f.node.Get(ctx, second["web"].ID)))
	Eventually(t, "their volumes have gone", func() bool { return len(Must(f.node.Volumes(ctx))(t).Volumes) == 0 })
}

func TestComposeLeavesNothingOfAFailure(t *testing.T) {
	f := newComposeFolder(t, nil)
	outside := filepath.Join(t.TempDir(), "outside.env")
	require.NoError(t, os.WriteFile(outside, nil, 0o600))
	require.NoError(t, os.Symlink(outside, f.dir+"/link"))
	const other = "  other: {image: '${BOX}', volumes: [data:/a, data:/b]}\nvolumes: {data: }\n"
	for _, c := range [][2]string{
		{`command: "sh -c 'echo no config; exit 3'"`, "service bad: its command exited with 3: no config"},
		{`command: /missing`, `service bad: cannot start "/missing"`},
		{`healthcheck: {test: "echo down; exit 2"}`, "service bad: its health check still exits with 2: down"},
		{`depends_on: {other: {condition: service_healthy}}`, "service other: another service waits for it"},
		{`pid: host, network_mode: host`, "cannot honour services.bad.network_mode: host, services.bad.pid"},
		{`env_file: ` + outside, "which is outside"},
		{`volumes: [./link:/a]`, "which is outside"},
	} {
		service, want := c[0], c[1]
		f.write("compose.yaml", "services:\n  bad: {image: '${BOX}', "+service+"}\n"+other)
		_, stderr, code := f.tryUp("--wait-timeout=1")
		assert.NotZero(t, code)
		assert.Contains(t, stderr, want)
		assert.Empty(t, f.sandboxes())
		assert.Empty(t, Must(f.node.Volumes(ctx))(t).Volumes)
	}
}

func TestComposeRestartsAndMounts(t *testing.T) {
	f := newComposeFolder(t, map[string]string{
		"compose.yaml": `
services:
  app:
    build:
      context: empty
      args: [BOX]
      dockerfile_inline: |
        ARG BOX
        FROM $${BOX}
        RUN mkdir -p /app/modules /state && echo built > /app/modules/a && echo 1 > /state/a && chown -R app /state
    command: sh -c 'echo run >> /runs; test $$(grep -c run /runs) = 3 && exec sleep 3600'
    healthcheck: {test: 'test $$(grep -c run /runs) = 3', interval: 100ms}
    restart: on-failure:5
    hostname: box
    tmpfs: /scratch:size=1m
    volumes: [./src:/app, /app/modules, state:/state, state:/again, ./absent:/absent, ./empty:/empty]
volumes: {state: {}}
`,
		"src/main": "one",
	})
	require.NoError(t, os.Mkdir(f.dir+"/empty", 0o755))
	services, _ := f.up()
	app := services["app"]
	assert.Equal(t, "box one built app", app.Sh(`echo $(busybox hostname) $(cat /app/main) $(cat /app/modules/a) `+
		`$(stat -c %U /again/a) $(ls /absent /empty /scratch | grep -v :)`))
	assert.Len(t, Must(f.node.Commands(ctx, app.ID))(t).Commands, 4, "three runs and the test's own")

	f.write("src/main", "two")
	services, log := f.up()
	assert.Equal(t, "two", services["app"].Sh("cat /app/main"))
	assert.NotContains(t, log, "mkdir")
}

// A database's image first runs a private server, which passes the usual check.
func TestComposeDoesNotTakeASetUpForHealth(t *testing.T) {
	f := newComposeFolder(t, map[string]string{"compose.yaml": `
services:
  db:
    image: ${BOX}
    command: sh -c 'busybox timeout 1 httpd -f -p 127.0.0.1:81 -h /etc; exec httpd -f -p 80 -h /etc'
    healthcheck: {test: wget -qO- localhost:81/passwd || wget -qO- localhost/passwd}
  main: {image: '${BOX}', depends_on: {db: {condition: service_healthy}}}
`})
	services, _ := f.up()
	assert.True(t, reaches(services["main"], "db/passwd"))
}

const pair = `
services:
  main: {image: '${BOX}'}
  web: {image: '${BOX}', command: httpd -f -p 80 -h /etc}
`

func TestComposeOutlastsARestartAndEndsAtAnyTimeout(t *testing.T) {
	f := newComposeFolder(t, map[string]string{"compose.yaml": pair})
	services, _ := f.up("--timeout=1h")
	main, web := services["main"], services["web"]
	saved := Must(f.node.CreateSnapshot(ctx, web.ID, client.SnapshotRequest{}))(t)
	defer f.node.DeleteSnapshot(ctx, saved.ID) //nolint:errcheck // only tidying
	Shared.Stop(t, syscall.SIGKILL)
	require.NoError(t, Shared.Launch())
	assert.True(t, reaches(main, "web/passwd"))
	Must(f.node.Rollback(ctx, web.ID, saved.ID))(t)
	web.Sh("true")
	assert.True(t, reaches(main, "web/passwd"))

	Must(f.node.Update(ctx, main.ID, client.UpdateRequest{TimeoutSeconds: new(7200)}))(t)
	assert.Greater(t, time.Until(Must(f.node.Get(ctx, web.ID))(t).ExpiresAt), time.Hour)
	Must(f.node.Update(ctx, web.ID, client.UpdateRequest{TimeoutSeconds: new(1)}))(t)
	main.AwaitDeletion()
}

func TestASnapshotKeepsItsProjectsVolume(t *testing.T) {
	f := newComposeFolder(t, map[string]string{"compose.yaml": `
services:
  saved: {image: '${BOX}', volumes: [kept:/a, kept:/b]}
  other: {image: '${BOX}', volumes: [dropped:/a, dropped:/b]}
volumes: {kept: {}, dropped: {}}
`})
	services, _ := f.up()
	services["saved"].Sh("echo work > /a/file")
	saved := Must(f.node.CreateSnapshot(ctx, services["saved"].ID, client.SnapshotRequest{}))(t)
	volumes := func() int { return len(Must(f.node.Volumes(ctx))(t).Volumes) }
	f.node.RunCLI(t, "compose", "down", services["saved"].Project)
	Eventually(t, "the other volume has gone", func() bool { return volumes() < 2 })

	restored := f.node.NewBox(t, client.CreateRequest{Template: saved.ID})
	assert.Equal(t, "work", restored.Sh("cat /a/file"))
	require.NoError(t, f.node.Delete(ctx, restored.ID))
	require.NoError(t, f.node.DeleteSnapshot(ctx, saved.ID))
	Eventually(t, "its volume has gone too", func() bool { return volumes() == 0 })
}

func TestDownTakesEveryServiceOfAProject(t *testing.T) {
	f := newComposeFolder(t, map[string]string{"compose.yaml": pair})
	services, _ := f.up("--timeout=1h")
	main := services["main"]
	down := func(flags ...string) string {
		report := Shared.RunCLI(t, append([]string{"down"}, flags...)...)
		<-Shared.Exited
		assert.Empty(t, Shared.Instances())
		require.NoError(t, Shared.Launch())
		return report
	}

	require.Contains(t, down(), "Suspended 2 running")
	Must(f.node.Resume(ctx, main.ID, client.ResumeRequest{}))(t)
	assert.True(t, reaches(main, "web/passwd"))

	assert.Contains(t, down("--discard"), "Deleted 2 running")
	assert.Empty(t, f.sandboxes())
}

func TestEntrypointOfACreate(t *testing.T) {
	reg := StartRegistry(t)
	create := func(name string, config v1.Config) (*client.Sandbox, error) {
		reference := reg.Push(t, name, Image(t, config, Busybox(t)))
		t.Cleanup(func() { _ = Shared.DeleteImage(ctx, reference) })
		return Shared.Create(ctx, client.CreateRequest{
			Image: reference, Size: Tiny, Entrypoint: true, Env: map[string]string{"WHO": "you"},
			Metadata: map[string]string{"test": t.Name()}, IdempotencyKey: t.Name() + name, PullWaitSeconds: new(3600),
		})
	}
	config := v1.Config{Entrypoint: []string{"sh", "-c", `echo "$0 $WHO" >> /tmp/ran; sleep 3600`}, Cmd: []string{"hi"}}
	b := Shared.Own(t, Must(create("greeter", config))(t))
	assert.Equal(t, b.ID, Must(create("greeter", config))(t).ID)
	Eventually(t, "it has run", func() bool { return b.Sh("cat /tmp/ran || true") == "hi you" })
	assert.Equal(t, "hi", Must(Shared.Commands(ctx, b.ID))(t).Commands[0].Argv[3])
	assert.Equal(t, "1", b.Sh("grep -c hi /tmp/ran"), "the retry has not run it again")

	assert.Contains(t, Refused(t, apitype.CodeInvalid, ErrorOf(create("bare", v1.Config{}))), "neither ENTRYPOINT")
	Refused(t, apitype.CodeCannotStart, ErrorOf(create("broken", v1.Config{Cmd: []string{"missing"}})))
	left := Must(Shared.List(ctx, client.ListOptions{Metadata: map[string]string{"test": t.Name()}}))(t)
	assert.Len(t, left.Sandboxes, 1)
}
