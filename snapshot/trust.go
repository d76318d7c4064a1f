package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hearth-sandbox/hearth/internal/lib/erofs"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

// Every host can write to the bucket, so nothing in it is taken on trust. A kit, a layer and most images
// are checked against their names, which are hashes. Any other artifact is checked against the digest that
// its maker has recorded with the control plane.

const (
	stackPrefix = "stack-"
	// layerPrefix is followed by the hash of an index. An earlier release's layer is named by erofs.Sum.
	layerPrefix = "layer"
	// hashSeparator comes before the hash of an index, in the name of a layer or a flat image.
	hashSeparator = "."
)

var validName = regexp.MustCompile(`^[\w][\w.-]*$`)

// LayerName is the name of the layer with that hash from AddIndex.
func LayerName(hash string) string { return layerPrefix + hashSeparator + hash }

// StackName is the name of the image that is made of those layers.
func StackName(layers []Ref) string {
	return fmt.Sprintf("%s%x", stackPrefix, sha256.Sum256(fmt.Append(nil, layers)))
}

func (r Ref) isNamedByHash() bool {
	return r.Kind == Kit || r.Kind == Layer || r.isStack() || r.indexHash() != ""
}

func (r Ref) isStack() bool { return r.Kind == Image && strings.HasPrefix(r.Name, stackPrefix) }

// indexHash is empty unless the name has one.
func (r Ref) indexHash() string {
	if r.Kind != Layer && r.Kind != Image || r.isStack() {
		return ""
	}
	_, hash, _ := strings.Cut(r.Name, hashSeparator)
	return hash
}

// contextReader bounds the time that goes into a file of any size, which holes make cheap to claim.
type contextReader struct {
	ctx  context.Context
	from io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}

func earlierLayerName(ctx context.Context, dir string) (string, error) {
	f, err := os.Open(filepath.Join(dir, RootFile))
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash, err := erofs.Sum(contextReader{ctx, f})
	return fmt.Sprintf("%s-%x", layerPrefix, hash), err
}

// authenticate says why what has been downloaded is not the artifact that it is named as, if it is not.
func (s *Store) authenticate(ctx context.Context, kind Kind, a *Artifact) error {
	ref := Ref{kind, a.Name}
	if !isWellFormed(ref, a.Manifest) {
		return fmt.Errorf("%s in the object store is refused: its manifest is not that of its kind", a.Name)
	}
	matches, err := s.matchesName(ctx, ref, a)
	if err != nil {
		return fmt.Errorf("%s in the object store is refused: %w", a.Name, err)
	}
	if !matches {
		return fmt.Errorf("%s in the object store is refused: its content is not what that name stands for", a.Name)
	}
	if kind == Kit {
		return s.admitKit(ctx, a)
	}
	return nil
}

// isWellFormed allows an artifact nothing that its name or its digest does not cover.
func isWellFormed(ref Ref, m Manifest) bool {
	misnamed := func(r Ref) bool { return !validName.MatchString(r.Name) || !slices.Contains(kinds, r.Kind) }
	// A required snapshot could have the name of a template's, from which the host would start anyone's sandboxes.
	mayNotBeRequired := func(r Ref) bool { return misnamed(r) || r.Kind == Snapshot }
	if misnamed(ref) || slices.ContainsFunc(m.Requires, mayNotBeRequired) {
		return false
	}
	switch {
	case ref.Kind == Snapshot:
		return !m.hasChunks()
	case ref.indexHash() != "":
		return len(m.Requires)+len(m.Layers) == 0 && len(m.Files) == 2 && m.Files[RootFile] != "" && m.hasChunks()
	case ref.isStack():
		extra := func(required Ref) bool { return !slices.Contains(m.Layers, required) }
		return len(m.Files) == 0 && !slices.ContainsFunc(m.Requires, extra)
	case ref.Kind == Image, ref.Kind == Layer:
		return len(m.Requires)+len(m.Layers) == 0 && len(m.Files) == 1 && m.Files[RootFile] != ""
	case ref.Kind == Pack:
		return len(m.Requires)+len(m.Layers) == 0 && m.Files[PagesFile] != ""
	default:
		return len(m.Requires)+len(m.Layers) == 0 && !m.hasChunks()
	}
}

func (s *Store) matchesName(ctx context.Context, ref Ref, a *Artifact) (bool, error) {
	switch {
	case ref.Kind == Kit:
		name, err := HashFiles(ctx, a.paths())
		return name == ref.Name, err
	case ref.indexHash() != "":
		index, err := os.ReadFile(filepath.Join(a.Dir, chunksFile))
		return indexHash(index) == ref.indexHash(), err
	case ref.Kind == Layer:
		name, err := earlierLayerName(ctx, a.Dir)
		return name == ref.Name, err
	case ref.isStack():
		return StackName(a.Layers) == ref.Name, nil
	}
	want, err := s.Bucket.owner.Trust.DigestOf(ctx, ref.Name)
	if err != nil {
		return false, err
	}
	if want == "" {
		return true, nil
	}
	got, err := s.rememberedDigest(ref.Kind, a)
	return got == want, err
}

// digestOf covers an artifact's files, and a snapshot's manifest too. Hosts may word the manifests of the others apart.
func digestOf(kind Kind, a *Artifact) (string, error) {
	files := slices.DeleteFunc(slices.Sorted(maps.Keys(a.Files)), a.isChunked) // its index stands for such a file
	if kind == Snapshot {
		files = append(files, manifestFile)
	}
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, kind)
	for _, file := range files {
		sum, err := sparse.SHA256(filepath.Join(a.Dir, file))
		if err != nil {
			return "", err
		}
		_, _ = fmt.Fprintf(hash, "%q %x\n", file, sum)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

// recordDigests comes before a push, after which every host knows the artifacts' names.
func (s *Store) recordDigests(ctx context.Context, refs []Ref) error {
	refs = slices.DeleteFunc(slices.Clone(refs), Ref.isNamedByHash)
	if len(refs) == 0 {
		return nil
	}
	var mu sync.Mutex
	digests := map[string]string{}
	err := concurrently(concurrentTransfers, refs, func(ref Ref) error {
		a, err := s.Get(ref.Kind, ref.Name)
		if err != nil {
			return err
		}
		digest, err := s.rememberedDigest(ref.Kind, a)
		mu.Lock()
		defer mu.Unlock()
		digests[ref.Name] = digest
		return err
	})
	if err != nil {
		return err
	}
	return s.Bucket.owner.Trust.RecordDigests(ctx, digests)
}

// rememberedDigest reads an artifact once, however many snapshots require it.
func (s *Store) rememberedDigest(kind Kind, a *Artifact) (string, error) {
	published, err := versionOf(filepath.Join(a.Dir, manifestFile))
	if err != nil {
		return "", err
	}
	return s.digests.Get(publication{Ref{kind, a.Name}, published}, func() (string, error) {
		if err := a.verifyAllBut(a.isChunked, a.sums.of); err != nil { // or damage would be recorded as the content
			return "", err
		}
		return digestOf(kind, a)
	})
}

// publication tells an artifact from one that has had its name before.
type publication struct {
	Ref
	manifest version
}
