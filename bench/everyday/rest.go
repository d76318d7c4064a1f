package everyday

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

var echo = []string{"/bin/echo", "hello"}

func (j *job) remote() client.FileRef { return client.FileRef{Sandbox: j.Sandbox, Path: j.Remote} }

// byREST uses the Go client, in this process.
func (r *run) byREST(at *place) *way {
	ctx, c := r.ctx, r.c
	calls := map[string]func(*job) error{
		"run":  r.runInNewSandbox,
		"exec": func(j *job) error { return r.stream(j.Sandbox, nil, io.Discard, echo...) },
		"upload": withLocal(os.Open, func(j *job, f *os.File) error {
			return second(c.WriteFile(ctx, j.remote(), f, ""))
		}),
		"stdin": withLocal(os.Open, func(j *job, f *os.File) error {
			return r.stream(j.Sandbox, f, io.Discard, "sh", "-c", `cat >"$0"`, j.Remote)
		}),
		"download": withLocal(os.Create, r.download),
		"stdout": withLocal(os.Create, func(j *job, f *os.File) error {
			return r.stream(j.Sandbox, nil, f, "cat", j.Remote)
		}),
		"upload_dir":   func(j *job) error { return r.uploadFolder(j.Local, j.remote()) },
		"download_dir": r.downloadFolder,
		"list":         func(j *job) error { return second(c.ReadDir(ctx, j.remote(), 100)) },
		"snapshot": func(j *job) error {
			return second(c.CreateSnapshot(ctx, j.Sandbox, client.SnapshotRequest{}))
		},
		"suspend_resume": func(j *job) error {
			return cmp.Or(second(c.Suspend(ctx, j.Sandbox)), second(c.Resume(ctx, j.Sandbox, client.ResumeRequest{})))
		},
		"fork":     func(j *job) error { return second(c.Fork(ctx, j.Sandbox, client.ForkRequest{})) },
		"rollback": func(j *job) error { return second(c.Rollback(ctx, j.Sandbox, j.Snapshot)) },
		"changes": func(j *job) error {
			return second(c.FileChanges(ctx, j.remote(), client.FolderOptions{Since: j.Snapshot}))
		},
		"browser":    func(j *job) error { return second(c.OpenBrowser(ctx, j.Sandbox, client.BrowserRequest{})) },
		"screenshot": func(j *job) error { return second(c.Screenshot(ctx, j.Sandbox)) },
		"click": func(j *job) error {
			return c.UseScreen(ctx, j.Sandbox, client.ScreenAction{Type: "click", X: new(600), Y: new(400)})
		},
		"compose":     r.composeByREST,
		"credentials": r.credentialsByREST,
		"entrypoint":  r.entrypointByREST,
	}
	return &way{name: "rest", place: at, features: slices.Collect(maps.Keys(calls)), do: func(j *job) error {
		return calls[j.Feature](j)
	}}
}

func withLocal(open func(string) (*os.File, error), use func(*job, *os.File) error) func(*job) error {
	return func(j *job) error {
		f, err := open(j.Local)
		if err != nil {
			return err
		}
		defer f.Close()
		return use(j, f)
	}
}

func (r *run) runInNewSandbox(*job) error {
	s, err := r.c.CreateAndStart(r.ctx, client.CreateRequest{Command: &client.CommandRequest{Argv: echo}})
	if err != nil {
		return err
	}
	defer s.Close()
	_, runErr := s.Copy(io.Discard, io.Discard)
	deleteErr := r.c.Delete(r.ctx, s.Sandbox.ID)
	return cmp.Or(runErr, deleteErr)
}

func (r *run) download(j *job, to *os.File) error {
	body, err := r.c.ReadFile(r.ctx, j.remote())
	if err != nil {
		return err
	}
	defer body.Close()
	return bulk.Copy(to, body)
}

func (r *run) uploadFolder(dir string, to client.FileRef) error {
	return withTar(dir, func(tar io.Reader) error { return r.c.WriteArchive(r.ctx, to, tar, client.FolderOptions{}) })
}

func (r *run) downloadFolder(j *job) error {
	tar, err := r.c.ReadArchive(r.ctx, j.remote(), client.FolderOptions{})
	if err != nil {
		return err
	}
	defer tar.Close()
	return archive.Extract(tar, archive.Destination{Dir: j.Local})
}

type object = map[string]any

func (r *run) byMCP(at *place) *way {
	calls := map[string]func(*job) error{
		"exec": func(j *job) error {
			return second(r.callTool(j, "run_command", object{"command": "/bin/echo hello"}))
		},
		"upload": func(j *job) error {
			text, err := os.ReadFile(j.Local)
			if err != nil {
				return err
			}
			return second(r.callTool(j, "write_file", object{"path": j.Remote, "content": string(text)}))
		},
		"download": func(j *job) error {
			text, err := r.callTool(j, "read_file", object{"path": j.Remote})
			if err != nil {
				return err
			}
			return os.WriteFile(j.Local, []byte(text), 0o644)
		},
		"list": func(j *job) error {
			return second(r.callTool(j, "list_files", object{"path": j.Remote, "depth": 100}))
		},
		"snapshot":   func(j *job) error { return second(r.callTool(j, "snapshot", object{})) },
		"screenshot": func(j *job) error { return second(r.callTool(j, "screenshot", object{})) },
		"rollback":   func(j *job) error { return second(r.callTool(j, "rollback", object{"snapshot": j.Snapshot})) },
	}
	features := slices.Collect(maps.Keys(calls))
	return &way{name: "mcp", place: at, features: features, onlySmall: true, do: func(j *job) error {
		return calls[j.Feature](j)
	}}
}

func (r *run) callTool(j *job, name string, arguments object) (string, error) {
	arguments["sandbox"] = j.Sandbox
	message, err := json.Marshal(object{
		"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": object{"name": name, "arguments": arguments},
	})
	if err != nil {
		return "", err
	}
	req, err := http.NewRequestWithContext(r.ctx, http.MethodPost, r.URL+"/mcp", bytes.NewReader(message))
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+r.Key)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "", err
	}
	var reply struct {
		Result struct {
			Content []struct{ Text string }
			IsError bool
		}
	}
	if json.Unmarshal(body, &reply) != nil || reply.Result.IsError || len(reply.Result.Content) == 0 {
		return "", fmt.Errorf("%s answered %.500s", name, body)
	}
	return reply.Result.Content[0].Text, nil
}
