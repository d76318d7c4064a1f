// Package layers stores images as lists of read-only layers, each kept once under the hash of its content.
//
// A layer from a registry is converted without regard to what lies below it, so that every image can share the result.
// What does depend on the lower layers is put right when the image is assembled.
package layers

import (
	"context"
	"io"
	"os"
	"slices"

	"github.com/hearth-sandbox/hearth/snapshot"
)

// maxLayers keeps a stack within the 500 folders of an overlay, and the 255 partitions of a drive.
const maxLayers = 240

// Stack is an image's layers, bottom first. The first may be a flat image. A Stack is never changed in place.
type Stack []snapshot.Ref

// Names lists the artifacts of the stack.
func (s Stack) Names() []string {
	names := make([]string, len(s))
	for i, ref := range s {
		names[i] = ref.Name
	}
	return names
}

// Store makes and reads stacks for one piece of work.
type Store struct {
	Artifacts *snapshot.Store
	// Pin keeps an artifact for as long as the work lasts. It must be safe for concurrent use.
	Pin func(name string)
	// Admit, if set, says whether the disk has room for more.
	Admit func() error
}

// StackOf returns the layers of an image, all of which it fetches.
func (s *Store) StackOf(ctx context.Context, image string) (Stack, error) {
	s.Pin(image)
	a, err := s.Artifacts.FetchWithRequired(ctx, snapshot.Image, image)
	if err != nil {
		return nil, err
	}
	if len(a.Layers) == 0 {
		return Stack{{Kind: snapshot.Image, Name: image}}, nil
	}
	return a.Layers, nil
}

// Has reports whether all of a stack is on this host, and keeps it there.
func (s *Store) Has(stack Stack) bool {
	for _, ref := range stack {
		s.Pin(ref.Name)
		if _, err := s.Artifacts.Get(ref.Kind, ref.Name); err != nil {
			return false
		}
	}
	return true
}

// Image names a stack, so that a machine can boot from it.
func (s *Store) Image(ctx context.Context, stack Stack) (string, error) {
	if len(stack) == 0 || stack[len(stack)-1].Kind != snapshot.Layer {
		// A layer, even an empty one, has the agent put the root together, and only then can it tell changes.
		empty, err := s.convert(ctx, nil, io.MultiReader())
		if err != nil {
			return "", err
		}
		stack = append(slices.Clone(stack), empty.ref)
	}
	name := snapshot.StackName(stack)
	s.Pin(name)
	if _, err := s.Artifacts.Get(snapshot.Image, name); err == nil {
		return name, nil
	}
	draft, err := s.Artifacts.NewDraft()
	if err != nil {
		return "", err
	}
	defer draft.Discard()
	return name, publish(draft, snapshot.Ref{Kind: snapshot.Image, Name: name}, snapshot.Manifest{Layers: stack})
}

// publish succeeds if the artifact is there already, since its name stands for its content.
func publish(draft *snapshot.Draft, as snapshot.Ref, manifest snapshot.Manifest) error {
	_, err := draft.Publish(as.Kind, as.Name, manifest)
	if os.IsExist(err) {
		return nil
	}
	return err
}

// Apply returns base with an OCI layer's archive laid over it. An archive that changes nothing adds no layer.
// A folder that the archive uses and does not list keeps its owner and mode, and a link to one is followed.
func (s *Store) Apply(ctx context.Context, base Stack, archive io.Reader) (Stack, error) {
	lower, err := s.Open(base)
	if err != nil {
		return nil, err
	}
	defer lower.Close()
	added, err := s.convert(ctx, lower, archive)
	if err != nil {
		return nil, err
	}
	return s.push(ctx, base, added)
}

// push adds a layer that is right for base. A stack that is full gets its upper half merged into one layer.
func (s *Store) push(ctx context.Context, base Stack, added *stored) (Stack, error) {
	switch {
	case added.HidesAll:
		return Stack{added.ref}, nil
	case added.Empty:
		return base, nil
	}
	// Nothing of a lower copy of the same layer would show.
	stack := slices.DeleteFunc(slices.Clone(base), func(ref snapshot.Ref) bool { return ref == added.ref })
	stack = append(stack, added.ref)
	if len(stack) <= maxLayers {
		return stack, nil
	}
	return s.rewrite(ctx, stack[:maxLayers/2], stack[maxLayers/2:], nil)
}

// Size is the space that the layers take on disk, without a flat image below them.
func (s *Store) Size(stack Stack) (bytes int64) {
	for _, ref := range stack {
		if ref.Kind != snapshot.Layer {
			continue
		}
		if file, err := s.Artifacts.OpenFile(context.Background(), ref); err == nil {
			bytes += file.Size
			_ = file.Close()
		}
	}
	return bytes
}
