package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/testnet"
)

const (
	originName     = "origin.bench.test"
	originIP       = "127.83.0.1"
	originResolver = originIP + ":15353"
	downloadMiB    = 256
)

// PrepareOrigin makes a CA in dir, and returns the flags that let a node on this machine reach the benchmark's origin.
func PrepareOrigin(dir string) ([]string, error) {
	ca, err := egress.NewAuthority("Hearth benchmark")
	file, absErr := filepath.Abs(dir + "/ca.pem")
	err = errors.Join(err, absErr, os.MkdirAll(dir, 0o700), os.WriteFile(file, ca, 0o600))
	return []string{"--egress-resolver=" + originResolver, "--egress-allow-private=" + originIP, "--egress-ca=" + file}, err
}

func serveOrigin(dir string) (port string, stop func(), err error) {
	text, err := os.ReadFile(dir + "/ca.pem")
	if err != nil {
		return "", nil, err
	}
	ca, err := egress.LoadAuthority(text)
	if err != nil {
		return "", nil, err
	}
	cert, err := ca.Issue(originName)
	if err != nil {
		return "", nil, err
	}
	resolver, err := testnet.StartResolver(originResolver)
	if err != nil {
		return "", nil, err
	}
	resolver.Set(originName, "A", originIP)
	listener, err := tls.Listen("tcp", originIP+":0", &tls.Config{Certificates: []tls.Certificate{*cert}})
	if err != nil {
		resolver.Close()
		return "", nil, err
	}
	block := make([]byte, 1<<20)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			w.Header().Set("Content-Length", strconv.Itoa(downloadMiB<<20))
			for range downloadMiB {
				_, _ = w.Write(block)
			}
		}
	})}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	return port, func() { _ = server.Close(); resolver.Close() }, nil
}

// egress runs one curl command three ways: on the host, in a sandbox whose bytes are only relayed, and in one whose TLS is terminated.
func (r *run) egress(ctx context.Context) error {
	if r.Origin == "" {
		return nil
	}
	port, stop, err := serveOrigin(r.Origin)
	if err != nil {
		return err
	}
	defer stop()
	for _, way := range []string{"direct", "relayed", "terminated"} {
		curl := func(argv []string) (string, error) {
			out, err := exec.CommandContext(ctx, "curl", append(argv, "--noproxy", "*", "--resolve", originName+":"+port+":"+originIP)...).Output()
			return string(out), err
		}
		var sb *client.Sandbox
		if way != "direct" {
			req := client.CreateRequest{Network: map[string]*client.Network{"terminated": {Allow: []string{originName}}}[way]}
			if sb, err = r.c.Create(ctx, req); err != nil {
				return err
			}
			curl = func(argv []string) (string, error) {
				result, err := r.c.Run(ctx, sb.ID, client.CommandRequest{Argv: append([]string{"curl"}, argv...)})
				if err != nil {
					return "", err
				}
				return result.Stdout, nil
			}
		}
		fetch := func(row, path string, count int, more ...string) *series {
			into := r.row("egress_" + row + "_" + way)
			url := fmt.Sprintf("https://%s:%s/%s?[1-%d]", originName, port, path, count)
			out, err := curl(slices.Concat([]string{"-sk", "--http1.1", "-o", "/dev/null", "-w", `%{exitcode} %{http_code} %{time_total}\n`, url}, more))
			lines := strings.Split(out, "\n")
			for i := range count {
				var seconds float64
				_, scanErr := fmt.Sscanf(lines[min(i, len(lines)-1)], "0 200 %f", &seconds)
				into.add(time.Duration(seconds*float64(time.Second)), errors.Join(err, scanErr))
			}
			return into
		}
		fetch("request", "small", 50*r.Samples)
		fetch("connect", "small", 5*r.Samples, "-H", "Connection: close")
		if row := fetch("download", "large", max(1, r.Samples/4)).summary(); row.N > 0 {
			r.report.Figures["egress_"+way+"_mib_per_second"] = downloadMiB / row.P50 * 1000
		}
		r.discard(ctx, sb)
	}
	return nil
}
