package service

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/store"
)

// The limits of docs/api.md.
const (
	defaultTimeout   = 300
	maxTimeout       = store.MaxLifetimeSeconds
	maxRetention     = 10 * 365 * 24 * 3600
	maxEnvBytes      = 128 << 10
	maxMetadataBytes = 16 << 10
	maxArgBytes      = 128<<10 - 1 // Linux's limit for one argument
	maxPathBytes     = 4096
	maxNameBytes     = 255
	maxOwnerBytes    = 512
	maxPoolSize      = 10_000
)

func invalid(format string, args ...any) error {
	return fault.New(apitype.CodeInvalid, format, args...)
}

func unavailable(format string, args ...any) error {
	return fault.New(apitype.CodeUnavailable, format, args...)
}

// valueOr returns an optional field's value, or fallback if it is absent.
func valueOr[T any](field *T, fallback T) T {
	if field == nil {
		return fallback
	}
	return *field
}

// checkText refuses what Postgres or a kernel would reject or cut short.
func checkText(field, text string, limit int) error {
	switch {
	case len(text) > limit:
		return invalid("%s has %d bytes; the limit is %d", field, len(text), limit)
	case strings.ContainsRune(text, 0):
		return invalid("%s contains a NUL character", field)
	case !utf8.ValidString(text):
		return invalid("%s is not valid UTF-8", field)
	}
	return nil
}

func checkRange[T int | int64 | float64](field string, value, low, high T) error {
	if value < low || value > high {
		return invalid("%s is %v; it must be from %v to %v", field, value, low, high)
	}
	return nil
}

func checkChoice(field, value string, choices ...string) error {
	if value != "" && !slices.Contains(choices, value) {
		return invalid("%s is %q; it must be one of: %s", field, value, strings.Join(choices, ", "))
	}
	return nil
}

// checkPairs checks an environment or metadata. Both are written key=value somewhere, so keys hold no "=".
func checkPairs(field string, pairs map[string]string, limit int) error {
	total := 0
	for key, value := range pairs {
		if key == "" || strings.Contains(key, "=") {
			return invalid("%s has the key %q; a key must not be empty or contain \"=\"", field, key)
		}
		err := cmp.Or(checkText(field+" key", key, maxNameBytes), checkText(field+"."+key, value, limit))
		if err != nil {
			return err
		}
		total += len(key) + len(value) + 2
	}
	if total > limit {
		return invalid("%s has %d bytes; the limit is %d", field, total, limit)
	}
	return nil
}

func checkTimeout(timeoutSeconds *int) error {
	return checkRange("timeout_seconds", valueOr(timeoutSeconds, defaultTimeout), 1, maxTimeout)
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// fillShape takes from defaults whatever size leaves out.
func fillShape(size apitype.Size, defaults apitype.Shape) apitype.Shape {
	return apitype.Shape{
		VCPUs:     cmp.Or(size.VCPUs, defaults.VCPUs),
		MemoryMiB: cmp.Or(size.MemoryMiB, defaults.MemoryMiB),
		DiskMiB:   cmp.Or(size.DiskMiB, defaults.DiskMiB),
	}
}

// CheckShape refuses a size that no runtime can provide.
func CheckShape(s apitype.Shape) error {
	return cmp.Or(
		checkRange("vcpus", s.VCPUs, 1, 32),
		checkRange("memory_mib", s.MemoryMiB, 128, 256<<10),
		checkRange("disk_mib", s.DiskMiB, 64, 1<<20),
	)
}

// lazyPattern is for an expression with counted repeats, which would add a millisecond to the start of every command.
func lazyPattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
