package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hearth-sandbox/hearth/internal/cli"
	"github.com/hearth-sandbox/hearth/internal/lib/redact"
	"github.com/hearth-sandbox/hearth/internal/node"
	"github.com/hearth-sandbox/hearth/store"
)

var (
	logLevel slog.LevelVar
	logger   = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: &logLevel, ReplaceAttr: redact.Attr,
	}))
)

func serveFlags(f *pflag.FlagSet, o *node.Options) {
	f.StringVar(&o.Listen, "listen", "",
		"address for HTTP (default "+node.DefaultListen+", or a free loopback port if that is taken)")
	f.StringVar(&o.DatabaseURL, "database-url", "", "your own Postgres 14 or later")
	f.StringVar(&o.DatabasePasswordFile, "database-password-file", "",
		"a file with the database's password, which is read again for each new connection")
	f.DurationVar(&o.DatabaseTimeout, "database-timeout", store.DefaultTimeout,
		"how long Postgres, or a joined host's relay, may be silent before it counts as down")
	f.StringVar(&o.MasterKeyFile, "master-key-file", "",
		"the key that secrets are encrypted under, the same on every node (default: master.key in the data folder)")
	f.TextVar(&logLevel, "log-level", &logLevel, "debug, info, warn or error")
	f.DurationVar(&o.Placement.AckTimeout, "ack-timeout", 2*time.Second,
		"how long a host has to acknowledge a warm sandbox")
	f.DurationVar(&o.Placement.StartTimeout, "start-timeout", 2*time.Minute,
		"how long a host has to boot or restore a sandbox")
	f.IntVar(&o.BaseShape.VCPUs, "default-vcpus", 1, "the base template's vCPUs")
	f.IntVar(&o.BaseShape.MemoryMiB, "default-memory-mib", 512, "the base template's memory")
	f.IntVar(&o.BaseShape.DiskMiB, "default-disk-mib", 4096, "the base template's writable disk")
	programFlags(f, o)
	resolverFlag(f, &o.Egress.Resolver)
	f.StringVar(&o.Egress.CAFile, "egress-ca", "", "PEM file with more roots for verifying origins")
	f.StringSliceVar(&o.Egress.AllowPrivate, "egress-allow-private", nil,
		"non-public CIDR that policies and webhooks may reach; repeatable")
	f.StringVar(&o.Egress.Proxy.URL, "egress-proxy", "", "HTTP proxy for sandboxes, pulls, webhooks and tokens")
	f.StringSliceVar(&o.Egress.Proxy.Direct, "egress-no-proxy", nil, "CIDR to reach without the proxy; repeatable")
	f.BoolVar(&o.Egress.Proxy.ByName, "egress-proxy-by-name", false,
		"ask the proxy for names; it must then refuse private addresses itself")
	if o.API {
		f.StringVar(&o.Domain, "domain", "",
			"sandboxes' ports are at PORT-ID.DOMAIN (default: localhost, at the API's port)")
		f.StringVar(&o.TLSCert, "tls-cert", "", "serve TLS with this PEM certificate, which should cover *.DOMAIN")
		f.StringVar(&o.TLSKey, "tls-key", "", "and its key")
		f.StringVar(&o.IdentityIssuer, "identity-issuer", "",
			"the API's URL as the verifiers of sandboxes' identities reach it (default: https://api.DOMAIN)")
		f.StringVar(&o.AdminKey, "admin-key", "",
			"the operator's API key (default: made at the first start and kept in the data folder)")
		oidcFlags(f, &o.OIDC)
		f.DurationVar(&o.Placement.CapacityWait, "capacity-wait", 2*time.Second,
			"how long a create waits for room before a 503")
		f.DurationVar(&o.Placement.HostTimeout, "host-timeout", time.Minute,
			"how long past its lease a host may be silent before its sandboxes are lost")
		f.DurationVar(&o.Placement.Retention, "audit-retention", 90*24*time.Hour,
			"how long audit entries and records of use are kept; 0 is for ever")
		f.DurationVar(&o.Placement.HistoryRetention, "history-retention", 24*time.Hour,
			"how long the commands and egress decisions of sandboxes are kept")
		f.IntVar(&o.PoolMin, "pool-min", 4, "warm base sandboxes that each host always keeps")
		f.IntVar(&o.PoolMax, "pool-max", 32, "warm base sandboxes that each host may grow to")
		f.DurationVar(&o.ImageRefresh, "image-refresh", 5*time.Minute,
			"how long after an image's tag was looked up a create has it looked up again")
	}
	f.StringVar(&o.ObjectStore, "object-store", "",
		"an S3-compatible store for templates and snapshots, as http(s)://ENDPOINT/BUCKET[/PREFIX]")
	f.StringVar(&o.ObjectStoreRegion, "object-store-region", "", "its region, if it cannot be asked")
	f.DurationVar(&o.SetAsideFor, "set-aside-for", 7*24*time.Hour,
		"how long to keep the sandboxes, snapshots and images that a database restored from a backup does not name")
	if o.Host && !o.API {
		f.StringSliceVar(&o.Join, "join", nil, "the URL of an API node, in place of --database-url; repeatable")
		f.StringVar(&o.JoinToken, "join-token", "", "what \"hearth host token\" prints; needed only the first time")
	}
	if o.Host {
		cacheFlag(f, &o.CacheDir)
		f.IntVar(&o.MemoryMiB, "host-memory-mib", 0, "memory for sandboxes (default: the machine's)")
		f.Float64Var(&o.Overcommit, "overcommit", 4, "how many times that the sandboxes' sizes may add up to")
		f.DurationVar(&o.PoolIdle, "pool-idle", time.Minute, "how long a grown pool goes unneeded before it shrinks")
		f.IntVar(&o.AutoPoolPercent, "auto-pool-percent", 25,
			"how much of the host's memory the pools that steady use makes may add up to; 0 is none")
		f.IntVar(&o.MaxRates.DiskMiBPerSecond, "max-disk-mib-per-second", 0, "limit each sandbox's disk to this")
		f.IntVar(&o.MaxRates.DiskIOPS, "max-disk-iops", 0, "limit each sandbox's disk to this")
		f.IntVar(&o.MaxRates.NetworkMiBPerSecond, "max-network-mib-per-second", 0,
			"limit each sandbox's connections to this, in each direction")
		f.StringSliceVar(&o.InsecureRegistries, "insecure-registry", nil,
			"HOST[:PORT] of a registry that speaks plain HTTP; repeatable")
		f.StringSliceVar(&o.RegistryMirrors, "registry-mirror", nil,
			"HOST=URL of a mirror to ask before that registry; repeatable")
		f.IntVar(&o.CacheMiB, "image-cache-mib", 0,
			"disk for images and snapshots that can be fetched or made again (default: half of the disk)")
		f.IntVar(&o.PackageCacheMiB, "package-cache-mib", 10240,
			"disk for the package caches of all tenants that have one; 0 is none")
		f.StringVar(&o.CPUTemplate, "cpu-template", "",
			"for a fleet of mixed CPUs, one of Firecracker's static templates or a custom one's file")
		f.StringVar(&o.VolumeDir, "volume-dir", "",
			"where volumes live; in a fleet, a shared file system (default: in the data folder)")
		f.StringVar(&o.PeerListen, "peer-listen", "127.0.0.1:0", "address for API nodes in other processes")
		f.StringVar(&o.PeerAddress, "peer-address", "", "that address as they see it, if it differs")
	}
}

func oidcFlags(f *pflag.FlagSet, o *node.OIDCOptions) {
	f.StringVar(&o.Issuer, "oidc-issuer", "", "the OpenID Connect provider through which people sign in")
	f.StringVar(&o.ClientID, "oidc-client-id", "", "Hearth's id there, with the redirect URI SERVER/signin/callback")
	f.StringVar(&o.ClientSecret, "oidc-client-secret", "", "its secret, if it has one; best given as a variable")
	f.StringSliceVar(&o.Groups, "oidc-group", nil, "GROUP=ROLE@TENANT, or GROUP=ROLE for the root tenant; repeatable")
	f.StringSliceVar(&o.Scopes, "oidc-scope", nil, "a further scope to ask for; repeatable")
	f.StringVar(&o.NameClaim, "oidc-name-claim", "email", "the claim that names a person")
	f.StringVar(&o.GroupsClaim, "oidc-groups-claim", "groups", "the claim that lists a person's groups")
	f.DurationVar(&o.Session, "oidc-session", 8*time.Hour, "how long a sign-in lasts")
}

func serveCommand(name, summary string, api, host bool) *cobra.Command {
	o := node.Options{API: api, Host: host}
	var demo bool
	cmd := &cobra.Command{Use: name, Short: summary, Args: cobra.NoArgs, GroupID: cli.ServerGroup}
	serveFlags(cmd.Flags(), &o)
	if api && host {
		cmd.Flags().BoolVar(&demo, "demo", false, "once ready, run one command in a sandbox and print how long it took")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		o.DataDir = cli.DataDir(cmd)
		setMin := cmd.Flags().Changed("pool-min")
		setMax := cmd.Flags().Changed("pool-max")
		o.SetPool = setMin || setMax
		if !setMax {
			o.PoolMax = max(o.PoolMax, o.PoolMin)
		} else if !setMin {
			o.PoolMin = min(o.PoolMin, o.PoolMax)
		}
		locatePrograms(&o)
		if _, err := runtimes(o, ""); err != nil {
			return err
		}
		return serve(cmd, o, demo)
	}
	return cmd
}

func serve(cmd *cobra.Command, o node.Options, demo bool) error {
	// Ctrl-C means "I am done"; SIGTERM comes from a supervisor that will start another daemon.
	interrupted, stopInterrupt := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stopInterrupt()
	ctx, stop := signal.NotifyContext(interrupted, stopSignals()...)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed log pipe must not end the clean-up

	// On a heap this small the collector would otherwise run often, and so during bursts of creates.
	ballast := make([]byte, 24<<20)
	defer runtime.KeepAlive(ballast)

	n, err := node.Start(ctx, o, runtimes, logger)
	if errors.Is(err, node.ErrRevoked) {
		return errors.Join(err, destroyGivenUp(o.DataDir))
	}
	if err != nil && ctx.Err() != nil && interrupted.Err() == nil {
		// A supervisor restarts a daemon that fails, which would undo `hearth down`.
		logger.Info("stopped before it was ready", "cause", err)
		return nil
	}
	if err != nil {
		return err
	}
	logger.Info("ready", "url", n.Info().URL, "runtime", n.Info().Runtime, "node", n.Info().ID)
	if demo {
		if err := cli.Demo(ctx, cmd.OutOrStdout(), o.DataDir); err != nil {
			return errors.Join(err, n.Stop())
		}
	}
	select {
	case <-ctx.Done():
	case err := <-n.Revoked():
		stopErr := n.Stop()
		return errors.Join(err, stopErr, destroyGivenUp(o.DataDir))
	}
	if err := n.Stop(); err != nil || interrupted.Err() == nil || !o.Host {
		return err
	}
	return down(cmd, o.DataDir, false)
}

// stopSignals leaves out SIGHUP under nohup, because asking for a signal would stop it from being ignored.
func stopSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGTERM, syscall.SIGHUP}
}

// destroyGivenUp ends the sandboxes of a host that has been revoked.
func destroyGivenUp(dataDir string) error {
	_, err := node.Down(context.Background(), node.DownOptions{DataDir: dataDir, Discard: true}, runtimes, logger)
	return err
}

func down(cmd *cobra.Command, dataDir string, discard bool) error {
	opts := node.DownOptions{DataDir: dataDir, Discard: discard}
	count, err := node.Down(context.Background(), opts, runtimes, logger)
	if err != nil {
		return err
	}
	did := "Suspended"
	if discard {
		did = "Deleted"
	}
	fmt.Fprintf(cmd.OutOrStdout(),
		"Hearth is down. %s %d running sandboxes; stored data is kept in %s.\n", did, count, dataDir)
	return nil
}

func downCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "down",
		Short:   "Stop the node, suspend its sandboxes and keep its stored data",
		Args:    cobra.NoArgs,
		GroupID: cli.ServerGroup,
	}
	discard := cmd.Flags().Bool("discard", false, "delete the running sandboxes instead")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return down(cmd, cli.DataDir(cmd), *discard) }
	return cmd
}
