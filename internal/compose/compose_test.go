package compose

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// load plays a caller who has these files and variables, and every archive. It also returns what it was asked for.
func load(t testing.TB, has map[string]string) (*Project, []string, error) {
	req := apitype.ComposeRequest{Inputs: map[string]apitype.ComposeInput{}}
	var asked []string
	for {
		project, needs, err := Load(t.Context(), req)
		if len(needs) == 0 {
			return project, asked, err
		}
		for _, need := range needs {
			require.NotContains(t, req.Inputs, need.Key, "it asks once")
			asked = append(asked, need.Name)
			text, found := has[need.Name]
			isArchive := need.Kind == apitype.NeedContext || need.Kind == apitype.NeedMount
			req.Inputs[need.Key] = apitype.ComposeInput{Text: text, Missing: !found && !isArchive, Digest: need.Name}
		}
	}
}

func loadText(t testing.TB, text string) (*Project, error) {
	project, _, err := load(t, map[string]string{"compose.yaml": text})
	return project, err
}

func only(t *testing.T, service string) *Service {
	project, err := loadText(t, "services: {a: {image: x, "+service+"}}")
	require.NoError(t, err)
	return project.Services[0]
}

func TestTheServersFilesAndVariablesAreNeverRead(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("SECRET", "leaked")
	t.Setenv("HOME", "/leaked")
	for name, text := range map[string]string{
		".env": "SECRET=leaked", "own.env": "A=leaked", "own.yaml": "services: {own: {image: leaked}}",
		"compose.yaml": "services: {own: {image: leaked}}", "Dockerfile": "FROM leaked",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for _, text := range []string{
		"",
		"include: [DIR/own.yaml]\nservices: {a: {image: x}}",
		"include: [{path: own.yaml, env_file: own.env}]",
		"services: {a: {extends: {file: DIR/own.yaml, service: own}}}",
		"services: {a: {extends: {file: own.yaml, service: own}}}",
		"services: {a: {image: x, env_file: [DIR/own.env]}}",
		"services: {a: {image: x, env_file: [{path: own.env, required: false}]}}",
		"services: {a: {image: x, label_file: own.env}}",
		"services: {a: {image: 'x${SECRET}', environment: [SECRET], volumes: ['~/a:/a']}}",
		"services: {a: {image: 'x${SECRET}', environment: {SECRET: }}}",
		"services: {a: {build: {context: DIR}}}",
		"services: {a: {build: {dockerfile_inline: FROM x, args: [SECRET]}}}",
		"services: {a: {image: x, secrets: [s]}}\nsecrets: {s: {environment: SECRET}}",
		"services: {a: {image: x, configs: [s]}}\nconfigs: {s: {file: DIR/own.env}}",
	} {
		project, err := loadText(t, strings.ReplaceAll(text, "DIR", dir))
		seen := fmt.Sprint(err)
		if err == nil {
			seen = fmt.Sprintf("%+v %+v", project.Services[0], project.Services[0].Build)
		}
		assert.NotContains(t, seen, "leaked", text)
	}
}

func TestVariablesComeFromTheCallerAndThenFromDotEnv(t *testing.T) {
	project, asked, err := load(t, map[string]string{
		"docker-compose.yml": `
services:
  a:
    build: {context: "${DIR}", args: [BOTH, UNSET]}
    env_file: a.env
    environment: [OWN, UNSET, "PRICE=$$5", "LATER=${BOTH:?}"]`,
		"docker-compose.override.yml": "services: {a: {user: other}}",
		".env":                        "\ufeffDIR=sub\r\nBOTH=file\r\n",
		"a.env":                       "LATER=early\nMADE=${LATER}-${DIR}",
		"sub/Dockerfile":              "FROM x",
		"BOTH":                        "caller",
		"OWN":                         "",
	})
	require.NoError(t, err)
	a := project.Services[0]
	assert.Equal(t, map[string]string{"OWN": "", "PRICE": "$5", "LATER": "caller", "MADE": "early-sub"}, a.Env)
	assert.Equal(t, map[string]string{"BOTH": "caller"}, a.Build.Request.BuildArgs)
	assert.Equal(t, "other", a.User)
	assert.NotContains(t, asked, "Dockerfile", "no path is asked for before its variables are known")
}

func TestWhatCannotBeHonouredIsNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"cap_drop: [ALL], read_only: true", "", "services.a.cap_drop, services.a.read_only"},
		{"network_mode: 'service:b'", "", "network_mode: service:b"},
		{"volumes: ['/var/run/docker.sock:/s']", "", "/var/run/docker.sock"},
		{"deploy: {replicas: 2}", "", "deploy.replicas: 2"},
		{"deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", "", "devices"},
		{"platform: linux/arm64", "", "platform: linux/arm64"},
		{"extra_hosts: ['h:host-gateway']", "", "host-gateway"},
		{"security_opt: [no-new-privileges]", "", "no-new-privileges"},
		{"tmpfs: '/t:noexec'", "", "noexec"},
		{`hostname: "a\n1.2.3.4 b"`, "", "is not a host's name"},
		{"build: 'https://example.com/a.git'", "", "build.context"},
		{"extends: {file: b.yaml, service: b}", "", "extends.file"},
		{"imgae: y", "", "imgae"},
		{"user: '${WHO:?choose one}'", "", "choose one"},
		{"", "volumes: {data: {external: true}}", "volumes.data.external"},
		{"", "include: [b.yaml]", "include"},
	} {
		text, want := "services: {b: {image: x}, a: {image: x, "+c[0]+"}}\n"+c[1], c[2]
		_, err := loadText(t, text)
		assert.ErrorContains(t, err, want)
		assert.True(t, fault.Is(err, apitype.CodeInvalid), text)
	}
}

func TestUsualKeysAreAccepted(t *testing.T) {
	project, err := loadText(t, `
version: "3.9"
x-common: &common {init: true, read_only: false, labels: [a.b=c], logging: {driver: json-file, options: {max-size: 1m}}}
services:
  base: {<<: *common, image: x, ports: ["1-65535:1-65535", {target: 80}], expose: [80], cap_add: [SYS_PTRACE]}
  a:
    extends: base
    x-default: true
    ulimits: {nofile: {soft: 1, hard: 2}, memlock: -1}
    environment: {discovery.type: single-node}
    extra_hosts: [db.example=10.0.0.1]
    deploy: {resources: {limits: {cpus: "1.5", memory: 1.5g}}}
  off: {image: x, profiles: [debug], pid: host}
`)
	require.NoError(t, err)
	require.Len(t, project.Services, 2)
	a := project.Services[0]
	assert.True(t, a.Default)
	assert.Equal(t, apitype.Size{VCPUs: 2, MemoryMiB: 1536}, a.Size)
	assert.Equal(t, []string{"169.254.77.2\th a", "10.0.0.1\tdb.example", "172.18.0.3\tbase"}, a.Hosts("h"))
}

func TestCommandsMergeAsInDocker(t *testing.T) {
	image := model.DockerConfig{Entrypoint: []string{"init"}, Cmd: []string{"serve"}}
	image.Healthcheck = []string{"CMD", "ok"}
	for service, want := range map[string]string{
		"init: true":                  "init serve",
		"command: a 'b c'":            "init a b c",
		"entrypoint: e":               "e",
		"entrypoint: [], command: c":  "c",
		"entrypoint: '', command: c":  "c",
		"entrypoint: [e], command: c": "e c",
	} {
		assert.Equal(t, want, strings.Join(only(t, service).Over(image).Argv(), " "), service)
	}
	assert.Equal(t, []string{"ok"}, only(t, "healthcheck: {interval: 1s}").Over(image).HealthArgv())
	assert.Nil(t, only(t, "healthcheck: {disable: true}").Over(image).HealthArgv())
}

func TestSmallFilesCannotStandForHugeOnes(t *testing.T) {
	aliases, variables, copies := "x-0: &a0 [lol]\n", "V0=lol\n", "services:\n  s: {image: x}\n"
	for i := range 100 {
		aliases += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		variables += fmt.Sprintf("V%d=${V%d}${V%[2]d}\n", i+1, i)
		copies += fmt.Sprintf("  s%d: {extends: s}\n", i)
	}
	for _, files := range []map[string]string{
		{"compose.yaml": aliases},
		{"compose.yaml": "x-a: &a [*a]"},
		{"compose.yaml": copies},
		{"compose.yaml": strings.Repeat("---\nservices: {a: {image: x}}\n", 100)},
		{"compose.yaml": "services: {a: {image: x}}", ".env": variables},
		{"compose.yaml": "services: {a: {image: x, env_file: e}}", "e": variables},
	} {
		_, _, err := load(t, files)
		assert.True(t, fault.Is(err, apitype.CodeInvalid), "%v", err)
	}
}

func TestRoutesJoinExactlyTheServicesThatShareANetwork(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		text, masks := "networks: {n0: {}, n1: {internal: true}, n2: {}}\nservices:\n", map[string]int{}
		for i := range 2 + random.IntN(5) {
			name := fmt.Sprint("s", i)
			masks[name] = 1 + random.IntN(7)
			var networks []string
			for bit := range 3 {
				if masks[name]>>bit&1 == 1 {
					networks = append(networks, fmt.Sprint("n", bit))
				}
			}
			text += fmt.Sprintf("  %s: {image: x, networks: [%s]}\n", name, strings.Join(networks, ", "))
		}
		project, err := loadText(t, text)
		require.NoError(t, err)
		owners := map[netip.Addr]string{}
		for _, s := range project.Services {
			assert.Equal(t, masks[s.Name] == 2, s.Offline)
			for _, peer := range project.Services {
				routes := 0
				for _, r := range s.Routes {
					if r.Service == peer.Name {
						routes++
						assert.Contains(t, peer.Routes, model.Route{Service: s.Name, Local: r.Remote, Remote: r.Local})
						assert.Contains(t, []string{"", s.Name}, owners[r.Local])
						owners[r.Local] = s.Name
					}
				}
				assert.Equal(t, s != peer && masks[s.Name]&masks[peer.Name] != 0, routes > 0, text)
			}
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("services: {a: {image: x, volumes: ['./a:/a', 'data:/v'], links: ['b:c']}, b: {build: .}}\nvolumes: {data: }")
	f.Add("services: {a: {extends: {file: 1, service: a}}}")
	f.Add("services: {a: , b: [1]}")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := loadText(t, text); err != nil {
			assert.True(t, fault.Is(err, apitype.CodeInvalid), "%v", err)
		}
	})
}
