package snapshot

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
)

// walkRequired opens each artifact that a requires, directly or through another, once.
// It returns them in an order in which each comes after those that it requires.
func walkRequired(a *Artifact, open func(Ref) (*Artifact, error)) ([]Ref, error) {
	var order []Ref
	seen := map[Ref]bool{}
	var walk func(*Artifact) error
	walk = func(parent *Artifact) error {
		for _, ref := range parent.Requires {
			if seen[ref] {
				continue
			}
			seen[ref] = true
			if !slices.Contains(kinds, ref.Kind) {
				return fmt.Errorf("%s requires %q, a kind of artifact that this release lacks", parent.Name, ref.Kind)
			}
			required, err := open(ref)
			if err != nil {
				return err
			}
			if err := walk(required); err != nil {
				return err
			}
			order = append(order, ref)
		}
		return nil
	}
	if err := walk(a); err != nil {
		return nil, err
	}
	return order, nil
}

// Required returns everything that a requires, directly or not. All of it must be in the store.
func (s *Store) Required(a *Artifact) ([]Ref, error) {
	return walkRequired(a, func(ref Ref) (*Artifact, error) { return s.Get(ref.Kind, ref.Name) })
}

// PushWithRequired pushes an artifact after everything that it requires, so the bucket never holds it without them.
func (s *Store) PushWithRequired(ctx context.Context, kind Kind, name string) error {
	if s.Bucket == nil {
		return nil
	}
	a, err := s.Get(kind, name)
	if err != nil {
		return err
	}
	required, err := s.Required(a)
	if err != nil {
		return err
	}
	all := append(slices.Clone(required), Ref{kind, name})
	if err := s.recordDigests(ctx, all); err != nil {
		return err
	}
	if err := s.Bucket.beginPush(ctx, all); err != nil {
		return err
	}
	// Only an image requires other artifacts, among which may be another image.
	var parts, images []Ref
	for _, ref := range required {
		if ref.Kind == Image {
			images = append(images, ref)
		} else {
			parts = append(parts, ref)
		}
	}
	push := func(ref Ref) error { return s.push(ctx, ref.Kind, ref.Name) }
	if err := concurrently(concurrentTransfers, parts, push); err != nil {
		return err
	}
	for _, ref := range images {
		if err := push(ref); err != nil {
			return err
		}
	}
	return s.push(ctx, kind, name)
}

// concurrentTransfers bounds the artifacts that one push or check works on at a time.
const concurrentTransfers = 4

// concurrentFetches is higher, because a fetch of an artifact with an index mostly waits for replies.
const concurrentFetches = 16

// concurrently begins no more calls once one has failed.
func concurrently(limit int, refs []Ref, fn func(Ref) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(limit)
	for _, ref := range refs {
		group.Go(func() error {
			if failed.Err() != nil {
				return nil //nolint:nilerr // Wait returns the first error
			}
			return fn(ref)
		})
	}
	return group.Wait()
}

// FetchRequired fetches everything that a requires. It is apart from Fetch so that
// a caller can first see from the manifest whether the download is of any use.
func (s *Store) FetchRequired(ctx context.Context, a *Artifact) error {
	fetchParts := func(of *Artifact) error {
		return concurrently(concurrentFetches, of.Requires, func(ref Ref) error {
			if ref.Kind != Layer && ref.Kind != Pack {
				return nil
			}
			_, err := s.Fetch(ctx, ref.Kind, ref.Name)
			return err
		})
	}
	if err := fetchParts(a); err != nil {
		return err
	}
	_, err := walkRequired(a, func(ref Ref) (*Artifact, error) {
		required, err := s.Fetch(ctx, ref.Kind, ref.Name)
		if err != nil {
			return nil, err
		}
		return required, fetchParts(required)
	})
	return err
}

// FetchWithRequired is Fetch and FetchRequired.
func (s *Store) FetchWithRequired(ctx context.Context, kind Kind, name string) (*Artifact, error) {
	a, err := s.Fetch(ctx, kind, name)
	if err != nil {
		return nil, err
	}
	return a, s.FetchRequired(ctx, a)
}

// VerifyWithRequired verifies a and its packs, and checks that every file of what else it requires is there.
// Those were checksummed as they entered the store, and reading a whole image again would cost more than the restore.
func (s *Store) VerifyWithRequired(a *Artifact) error {
	_, err := walkRequired(a, func(ref Ref) (*Artifact, error) {
		required, err := s.Get(ref.Kind, ref.Name)
		if err != nil {
			return nil, err
		}
		for file := range required.Files {
			if required.isLoading(file) {
				continue
			}
			if _, err := os.Stat(filepath.Join(required.Dir, file)); err != nil {
				return nil, fmt.Errorf("%s requires %s, whose file %s is missing", a.Name, ref.Name, file)
			}
		}
		if ref.Kind == Pack {
			return required, required.VerifyLater() // whoever reads its pages verifies it first
		}
		return required, nil
	})
	if err != nil {
		return err
	}
	return a.Verify()
}

// requiredByAny is the set of artifacts that some artifact in the store requires.
func (s *Store) requiredByAny() map[Ref]bool {
	required := map[Ref]bool{}
	for _, kind := range kinds {
		for _, a := range s.List(kind) {
			for _, ref := range a.Requires {
				required[ref] = true
			}
		}
	}
	return required
}
