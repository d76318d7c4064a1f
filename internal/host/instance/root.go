package instance

import (
	"context"
	"errors"

	"github.com/hearth-sandbox/hearth/internal/host/lazyfs"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// findRoot says which files an image is made of.
func (l *Launcher) findRoot(ctx context.Context, name string) (vmm.Root, error) {
	image, err := l.Artifacts.Get(snapshot.Image, name)
	if err != nil {
		return vmm.Root{}, err
	}
	if len(image.Layers) == 0 {
		flat, err := l.rootFile(ctx, snapshot.Ref{Kind: snapshot.Image, Name: name})
		return vmm.Root{Flat: flat}, err
	}
	root := vmm.Root{Dir: image.Dir}
	for _, ref := range image.Layers {
		file, err := l.rootFile(ctx, ref)
		if err != nil {
			return vmm.Root{}, err
		}
		if ref.Kind == snapshot.Image {
			root.Flat = file
		} else {
			root.Layers = append(root.Layers, file)
		}
	}
	return root, nil
}

// rootFile returns a layer's or a flat image's own file, or else one that loads as it is read.
func (l *Launcher) rootFile(ctx context.Context, ref snapshot.Ref) (string, error) {
	if !l.Artifacts.IsLoading(ref) {
		return l.Artifacts.LargeFile(ref), nil
	}
	layout, err := lazyfs.Whole(ctx, l.Artifacts, ref)
	if err != nil {
		return "", err
	}
	path, err := l.Lazy.Path(ctx, layout)
	if errors.Is(err, lazyfs.ErrNoFUSE) {
		return l.Artifacts.LargeFile(ref), l.Artifacts.AwaitWhole(ctx, ref)
	}
	return path, err
}
