package agent

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	mozilla "golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

const (
	bundle = "/etc/ssl/certs/ca-certificates.crt"
	// caFile is also where update-ca-certificates looks, so the CA survives that.
	caFile = "/usr/local/share/ca-certificates/hearth-gateway.crt"
)

// trustEnv reaches the programs that carry their own roots.
var trustEnv = map[string]string{
	"SSL_CERT_FILE": bundle, "REQUESTS_CA_BUNDLE": bundle, "PIP_CERT": bundle, "NODE_EXTRA_CA_CERTS": caFile,
}

func trust(t *wire.Trust) error {
	block, _ := pem.Decode(t.PEM)
	if block == nil {
		return errors.New("the CA is not PEM")
	}
	policy, _ := json.Marshal(map[string][][]byte{"CACertificates": {block.Bytes}})
	errs := []error{
		writeWithParents(caFile, t.PEM, 0o644),
		writeWithParents("/etc/chromium/policies/managed/hearth.json", policy, 0o644),
		writeWithParents("/etc/opt/chrome/policies/managed/hearth.json", policy, 0o644),
		keepThroughSudo(),
		addToBundles(knownBundles, t.PEM),
	}
	for _, user := range readAccounts().users() {
		hasOwnHome := user.Home == "/root" || strings.HasPrefix(user.Home, "/home/")
		if hasOwnHome && len(t.NSS) > 0 {
			who := &account{home: user.Home, uid: uint32(user.Uid), gid: uint32(user.Gid)}
			errs = append(errs, writeNSSDatabase(who, t.NSS))
		}
	}
	for _, err := range errs {
		if unlessInTheWay(err) != nil {
			return err
		}
	}
	return nil
}

// keepThroughSudo also serves a sudo that is installed later.
func keepThroughSudo() error {
	const file = "/etc/sudoers.d/hearth-trust"
	names := strings.Join(slices.Sorted(maps.Keys(trustEnv)), " ")
	return writeWithParents(file, fmt.Appendf(nil, "Defaults env_keep += %q\n", names), 0o440)
}

// trustHook gives the variables back to a login shell that has lost them, as under `su -`.
func trustHook() string {
	hook := "export"
	for _, name := range slices.Sorted(maps.Keys(trustEnv)) {
		hook += fmt.Sprintf(` %s="${%[1]s-%s}"`, name, trustEnv[name])
	}
	return hook + "\n"
}

// knownBundles are where the distributions keep their roots.
var knownBundles = []string{bundle, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// addToBundles adds the CA to each bundle that has roots. The first, which trustEnv names, must be there:
// it gets the roots of another, or else the public ones.
func addToBundles(paths []string, ca []byte) error {
	imagesRoots := ""
	for _, path := range paths[1:] {
		roots := otherRoots(path, ca)
		if roots == "" {
			continue
		}
		imagesRoots = cmp.Or(imagesRoots, roots)
		if err := writeBundle(path, roots, ca); err != nil {
			return err
		}
	}
	roots := cmp.Or(otherRoots(paths[0], ca), imagesRoots)
	if roots == "" {
		roots = publicRoots()
	}
	return writeBundle(paths[0], roots, ca)
}

// otherRoots returns a bundle without the CA. It is empty if no certificate is left.
func otherRoots(path string, ca []byte) string {
	roots := strings.ReplaceAll(readOrEmpty(path), string(ca), "")
	if !strings.Contains(roots, "-----BEGIN ") {
		return ""
	}
	return roots
}

// publicRoots are Mozilla's, without those that it trusts only up to a date, which a bundle cannot express.
func publicRoots() string {
	var text strings.Builder
	for root := range mozilla.Roots() {
		if root.Constraint == nil {
			text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}))
		}
	}
	return text.String()
}

// writeBundle writes through a link, and replaces one that leads nowhere.
func writeBundle(path, roots string, ca []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	} else {
		_ = os.Remove(path)
	}
	return writeWithParents(path, append([]byte(strings.TrimRight(roots, "\n")+"\n"), ca...), 0o644)
}

func writeNSSDatabase(who *account, files map[string][]byte) error {
	dir := who.home + "/.pki/nssdb"
	if _, err := os.Stat(dir); !os.IsNotExist(err) { // the image's own
		return nil
	}
	if err := superuser.mkdirAll(filepath.Dir(filepath.Clean(who.home))); err != nil {
		return err
	}
	if err := who.mkdirAll(dir); err != nil {
		return err
	}
	for name, data := range files {
		path := filepath.Join(dir, name)
		if err := writeFile(path, data, 0o600); err != nil {
			return err
		}
		if err := os.Chown(path, int(who.uid), int(who.gid)); err != nil {
			return err
		}
	}
	return nil
}
