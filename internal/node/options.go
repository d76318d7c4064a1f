// Package node wires Hearth's parts into one process: an API, a host, or both with a private Postgres.
package node

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/host/layers"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/node/datadir"
	"github.com/hearth-sandbox/hearth/placement"
)

// DefaultListen is tried when no address is given; if it is taken, any free loopback port serves.
const DefaultListen = "127.0.0.1:7070"

// Options is a node's configuration, as docs/configuration.md describes it.
type Options struct {
	API, Host bool

	DataDir, CacheDir       string
	Listen                  string
	Domain, TLSCert, TLSKey string
	IdentityIssuer          string
	DatabaseURL             string
	DatabasePasswordFile    string
	DatabaseTimeout         time.Duration
	AdminKey                string `json:"-"`
	MasterKeyFile           string
	Placement               placement.Config
	BaseShape               apitype.Shape
	// PoolMin and PoolMax are the base pool's first bounds; with SetPool they replace later ones too.
	PoolMin, PoolMax int
	SetPool          bool `json:"-"`
	ImageRefresh     time.Duration
	OIDC             OIDCOptions

	// Join has the URLs of API nodes, for a host that has no DatabaseURL.
	Join      []string
	JoinToken string `json:"-"`

	Runtime                        string
	Runsc, Firecracker, Jailer     string
	VolumeDir                      string
	ObjectStore, ObjectStoreRegion string
	Agent                          string
	PeerListen, PeerAddress        string
	MemoryMiB                      int
	Overcommit                     float64
	PoolIdle, SetAsideFor          time.Duration
	AutoPoolPercent                int
	InsecureRegistries             []string
	RegistryMirrors                []string
	CPUTemplate                    string
	CacheMiB, PackageCacheMiB      int
	MaxRates                       apitype.Rates
	Egress                         egress.Config
}

func (o *Options) joins() bool { return len(o.Join) > 0 }

func (o *Options) check() error {
	switch {
	case o.joins() && o.DatabaseURL != "":
		return errors.New("a host takes either --join or --database-url")
	case o.JoinToken != "" && !o.joins():
		return errors.New("--join-token needs --join, with the URL of an API node")
	case o.DatabaseURL == "" && !o.Host:
		return errors.New("--database-url is required")
	case o.DatabaseURL == "" && !o.API && !o.joins():
		return errors.New("--database-url is required, or else --join")
	case o.DatabaseURL == "" && o.DatabasePasswordFile != "":
		return errors.New("--database-password-file needs --database-url")
	case o.AutoPoolPercent < 0 || o.AutoPoolPercent > 100:
		return errors.New("--auto-pool-percent must be between 0 and 100")
	case o.Host && os.Geteuid() != 0:
		return errors.New("a host must run as root, to make namespaces and cgroups")
	case o.Placement.AckTimeout <= 0 || o.Placement.StartTimeout <= 0 || o.Host && o.PoolIdle <= 0:
		return errors.New("--ack-timeout, --start-timeout and --pool-idle must be positive")
	case o.DatabaseTimeout < 100*time.Millisecond:
		return errors.New("--database-timeout must be at least 100ms")
	case o.PoolMin < 0 || o.PoolMax < o.PoolMin:
		return fmt.Errorf("--pool-min is %d and --pool-max is %d; they must satisfy 0 ≤ min ≤ max",
			o.PoolMin, o.PoolMax)
	case o.Host && (o.Overcommit < 1 || o.MemoryMiB < 0):
		return errors.New("--overcommit must be at least 1, and --host-memory-mib not negative")
	case o.CacheMiB < 0 || o.ImageRefresh < 0 || o.SetAsideFor < 0:
		return errors.New("--image-cache-mib, --image-refresh and --set-aside-for must not be negative")
	case o.PackageCacheMiB < 0:
		return errors.New("--package-cache-mib must not be negative")
	case o.IdentityIssuer != "" && !isIssuerURL(o.IdentityIssuer):
		return errors.New("--identity-issuer must be an http(s):// URL with no user, query, fragment or final slash")
	}
	for _, host := range o.InsecureRegistries {
		if _, err := name.NewRegistry(host, name.StrictValidation); err != nil {
			return fmt.Errorf("--insecure-registry takes HOST[:PORT], and not %q", host)
		}
	}
	if _, err := layers.ParseMirrors(o.RegistryMirrors); err != nil {
		return fmt.Errorf("--registry-mirror: %w", err)
	}
	if _, err := o.OIDC.signIn(); err != nil {
		return err
	}
	if err := service.CheckRates(o.MaxRates); err != nil {
		return fmt.Errorf("the host's highest rates: %w", err)
	}
	if err := service.CheckShape(o.BaseShape); err != nil {
		return fmt.Errorf("the default size: %w", err)
	}
	return nil
}

func isIssuerURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Hostname() != "" &&
		!strings.ContainsAny(text, "@?#") && !strings.HasSuffix(text, "/")
}

// Info is what a data folder remembers of its node, for the next start and for other commands.
type Info struct {
	ID  string `json:"id"`
	URL string `json:"url"`
	PID int    `json:"pid"`
	// Cluster is the id of the cluster that the folder's data belongs to.
	Cluster string `json:"cluster,omitempty"`
	// Runtime is the one in use, never "auto". FellBack is set if it was taken because a better one did not work.
	Runtime  string `json:"runtime,omitempty"`
	FellBack bool   `json:"fell_back,omitempty"`
	// Options are those of the last start that found its own cluster.
	Options Options `json:"options"`
	// Kit is the one that the last start installed.
	Kit string `json:"kit,omitempty"`
}

const lockFile = "lock"

// ReadInfo reads a data folder's record. The error for a folder that no node has used is fs.ErrNotExist.
func ReadInfo(dataDir string) (Info, error) {
	var info Info
	err := datadir.ReadInfo(dataDir, &info)
	return info, err
}

func (o *Options) volumeDir(dataDir string) string {
	return cmp.Or(o.VolumeDir, filepath.Join(dataDir, "volumes"))
}

func (n *Node) saveInfo() error {
	data, err := json.MarshalIndent(n.info, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(n.path(datadir.InfoFile), data)
}

func (n *Node) path(name string) string { return filepath.Join(n.opts.DataDir, name) }

// machineName names what the node keeps outside its folder. It follows the
// folder's path, so that even a copied folder does not collide with its original.
func machineName(dataDir string) string {
	return fmt.Sprintf("hearth-%.6x", sha256.Sum256([]byte(dataDir)))
}

// runDir holds sockets and mounts: it is short, and gone after a reboot as they are.
func (n *Node) runDir() string { return filepath.Join("/run", machineName(n.opts.DataDir)) }
