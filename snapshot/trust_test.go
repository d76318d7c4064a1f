package snapshot

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/chunks"
	"github.com/hearth-sandbox/hearth/internal/lib/erofs"
	"github.com/hearth-sandbox/hearth/store"
)

// asHost is the database as a relay shows it to a host. The relay's tests cover who may write there.
type asHost struct{ *store.Store }

func (h asHost) RecordDigests(ctx context.Context, digests map[string]string) error {
	return h.Store.RecordDigests(ctx, "host", digests)
}

func (h asHost) MayRunKit(ctx context.Context, kit, programs string) (bool, error) {
	return h.Store.MayRunKit(ctx, "host", kit, programs)
}

// content is what a test's artifact is made of.
type content struct {
	Manifest
	files map[string]string
}

func (c content) with(file, data string) content {
	files := map[string]string{}
	maps.Copy(files, c.files)
	files[file] = data
	return content{c.Manifest, files}
}

func (c content) requiring(ref Ref) content {
	c.Requires = []Ref{ref}
	return c
}

func (c content) write(t *testing.T, dir string) {
	for name, data := range c.files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600))
	}
}

func (c content) publish(t *testing.T, s *Store, as Ref) {
	draft, err := s.NewDraft()
	require.NoError(t, err)
	defer draft.Discard()
	c.write(t, draft.Dir)
	_, err = draft.Publish(as.Kind, as.Name, c.Manifest)
	require.NoError(t, err)
}

// newLayer is named as an earlier release named them.
func newLayer(t *testing.T, text string) (Ref, content) {
	file, err := os.Create(filepath.Join(t.TempDir(), RootFile))
	require.NoError(t, err)
	defer file.Close()
	w := erofs.NewWriter(file)
	data, err := w.WriteData(strings.NewReader(text), int64(len(text)))
	require.NoError(t, err)
	children := map[string]*erofs.Node{"file": {Mode: syscall.S_IFREG | 0o444, Data: data}}
	require.NoError(t, w.Finish(&erofs.Node{Mode: syscall.S_IFDIR | 0o755, Children: children}))
	image, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	name, err := earlierLayerName(t.Context(), filepath.Dir(file.Name()))
	require.NoError(t, err)
	return Ref{Layer, name}, content{}.with(RootFile, string(image))
}

// indexed returns an artifact whose large file has an index, and the hash of that.
func indexed(t *testing.T, file, data string) (content, string) {
	path := filepath.Join(t.TempDir(), file)
	require.NoError(t, os.WriteFile(path, []byte(data), 0o600))
	index, err := chunks.IndexOf(path)
	require.NoError(t, err)
	return content{}.with(file, data).with(chunksFile, string(index.Marshal())), indexHash(index.Marshal())
}

// In each case the checksums in the manifest are right for what is in the bucket.
func TestContentThatIsNotWhatItsNameStandsForIsRefused(t *testing.T) {
	cluster := newCluster(t)
	kitRef, kit := Ref{Kit, chainKit}, content{}.with("runsc", "a program")
	layerRef, layer := newLayer(t, "one")
	otherRef, otherLayer := newLayer(t, "two")
	stackOf := func(layers ...Ref) content { return content{Manifest: Manifest{Layers: layers}} }
	stackRef, stack := Ref{Image, StackName([]Ref{layerRef})}, stackOf(layerRef)
	flat, pack := content{}.with(RootFile, "root"), content{}.with("data", "pages")
	saved := content{Manifest: Manifest{Kit: kitRef.Name}}.with("state", "memory")

	root, hash := indexed(t, RootFile, "one")
	otherRoot, _ := indexed(t, RootFile, "two")
	pages, _ := indexed(t, PagesFile, "one")
	otherPages, _ := indexed(t, PagesFile, "two")
	indexedRef, flatRef := Ref{Layer, LayerName(hash)}, Ref{Image, "base-0." + hash}
	for name, c := range map[string]struct {
		ref          Ref
		right, wrong content
	}{
		"a layer with another index":      {indexedRef, root, otherRoot},
		"a layer with another chunk":      {indexedRef, root, root.with(RootFile, "two")},
		"a layer without its index":       {indexedRef, root, layer},
		"an earlier layer with an index":  {layerRef, layer, root},
		"a flat image with another index": {flatRef, root, otherRoot},
		"a pack with another index":       {Ref{Pack, "pack-0"}, pages, otherPages},
		"a pack with another chunk":       {Ref{Pack, "pack-0"}, pages, pages.with(PagesFile, "two")},
		"a pack without its index":        {Ref{Pack, "pack-0"}, pages, pack},
		"a kit with another program":      {kitRef, kit, kit.with("runsc", "another program")},
		"a kit with one more file":        {kitRef, kit, kit.with("extra", "")},
		"another layer":                   {layerRef, layer, otherLayer},
		"a layer with a byte in its gap":  {layerRef, layer, layer.with(RootFile, "x"+layer.files[RootFile][1:])},
		"a layer that requires a kit":     {layerRef, layer, layer.requiring(kitRef)},
		"an image of other layers":        {stackRef, stack, stackOf(otherRef)},
		"an image of layers with a file":  {stackRef, stack, stack.with("pack.erofs", "other layers")},
		"another flat image":              {Ref{Image, "base-0"}, flat, flat.with(RootFile, "other")},
		"a flat image that lists layers":  {Ref{Image, "base-0"}, flat, stackOf(otherRef).with(RootFile, "root")},
		"another pack":                    {Ref{Pack, "pack-0"}, pack, pack.with("data", "other")},
		"a snapshot with other state":     {Ref{Snapshot, "saved"}, saved, saved.with("state", "other")},
		"a snapshot with another pack":    {Ref{Snapshot, "saved"}, saved, saved.requiring(Ref{Pack, "pack-0"})},
	} {
		t.Run(name, func(t *testing.T) {
			cluster.SQL(t, `DELETE FROM digests`)
			_, err := fetchAs(t, cluster, c.ref, c.right, true)
			require.NoError(t, err)
			reader, err := fetchAs(t, cluster, c.ref, c.wrong, false)
			require.ErrorContains(t, err, "in the object store is refused")
			require.Zero(t, reader.Count())
		})
	}
}

// fetchAs puts content into a new bucket under a name, with or without its digest, and has a new store fetch it.
func fetchAs(t *testing.T, cluster testCluster, ref Ref, c content, recorded bool) (*Store, error) {
	writer, reader := openStore(t), openStore(t)
	writer.Bucket = startS3(t).open(cluster)
	reader.Bucket = writer.Bucket
	c.publish(t, writer, ref)
	if recorded {
		require.NoError(t, writer.recordDigests(t.Context(), []Ref{ref}))
	}
	require.NoError(t, writer.push(t.Context(), ref.Kind, ref.Name))
	_, err := reader.Fetch(t.Context(), ref.Kind, ref.Name)
	return reader, err
}

func TestASnapshotNeedsADigestAndMayRequireNoOther(t *testing.T) {
	cluster, ref, saved := newCluster(t), Ref{Snapshot, "saved"}, content{}.with("state", "memory")
	_, err := fetchAs(t, cluster, ref, saved, false)
	require.ErrorContains(t, err, "no host has recorded")
	_, err = fetchAs(t, cluster, ref, saved.requiring(Ref{Snapshot, "template.base.0"}), true)
	require.ErrorContains(t, err, "its manifest is not that of its kind")
}

func TestAKitIsKeptOnlyIfItsProgramsAreRegistered(t *testing.T) {
	cluster := newCluster(t)
	fetch := func(kit content) (*Store, error) {
		added, err := openStore(t).AddKit(func(dir string) error {
			kit.write(t, dir)
			return nil
		})
		require.NoError(t, err)
		return fetchAs(t, cluster, Ref{Kit, added.Name}, kit, false)
	}
	registered := content{}.with("runsc", "a program")
	_, err := fetch(registered.with(KernelFile, "any kernel"))
	require.NoError(t, err)
	for _, kit := range []content{registered.with("runsc", "another"), registered.with("helper", "one more")} {
		reader, err := fetch(kit.with(KernelFile, "any kernel"))
		require.ErrorContains(t, err, "hearth kit register")
		require.Zero(t, reader.Count())
	}
}
