//nolint:revive // hostrpc.Relay documents each of these methods
package uplink

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// These keep a call with a long list within maxCallBytes.
const (
	recordsPerCall = 128
	namesPerCall   = 4096
)

func (c *Client) AddAuditEntries(ctx context.Context, batch []model.Entry) error {
	return sendInParts(ctx, c.RelayClient.AddAuditEntries, batch)
}

func (c *Client) AddDecisions(ctx context.Context, batch []model.SandboxDecision) error {
	return sendInParts(ctx, c.RelayClient.AddDecisions, batch)
}

func (c *Client) AddCommands(ctx context.Context, batch []model.CommandRecord) error {
	return sendInParts(ctx, c.RelayClient.AddCommands, batch)
}

func (c *Client) AddTraffic(ctx context.Context, batch []model.Traffic) error {
	return sendInParts(ctx, c.RelayClient.AddTraffic, batch)
}

func (c *Client) AddBuildLog(ctx context.Context, batch []model.LogLine) error {
	return sendInParts(ctx, c.RelayClient.AddBuildLog, batch)
}

func (c *Client) ForgetImages(ctx context.Context, artifacts []string) error {
	return sendInParts(ctx, c.RelayClient.ForgetImages, artifacts)
}

func (c *Client) EndRemoval(ctx context.Context, artifacts []string) error {
	return sendInParts(ctx, c.RelayClient.EndRemoval, artifacts)
}

func (c *Client) Refetchable(ctx context.Context, artifacts []string) ([]string, error) {
	return filterInParts(ctx, c.RelayClient.Refetchable, artifacts)
}

func (c *Client) Unneeded(ctx context.Context, artifacts []string) ([]string, error) {
	return filterInParts(ctx, c.RelayClient.Unneeded, artifacts)
}

func (c *Client) Recorded(ctx context.Context, artifacts []string) ([]string, error) {
	return filterInParts(ctx, c.RelayClient.Recorded, artifacts)
}

func (c *Client) Disposable(ctx context.Context, artifacts []string, setAsideFor time.Duration) ([]string, error) {
	filter := func(ctx context.Context, part []string) ([]string, error) {
		return c.RelayClient.Disposable(ctx, part, setAsideFor)
	}
	return filterInParts(ctx, filter, artifacts)
}

func (c *Client) BeginRemoval(ctx context.Context, artifacts []string, pushedBefore time.Time) ([]string, error) {
	filter := func(ctx context.Context, part []string) ([]string, error) {
		return c.RelayClient.BeginRemoval(ctx, part, pushedBefore)
	}
	return filterInParts(ctx, filter, artifacts)
}

func (c *Client) BeginPush(ctx context.Context, artifacts []string) (bool, error) {
	for part := range slices.Chunk(artifacts, namesPerCall) {
		granted, err := c.RelayClient.BeginPush(ctx, part)
		if !granted {
			return false, err
		}
	}
	return true, nil
}

func sendInParts[T any](ctx context.Context, send func(context.Context, []T) error, all []T) error {
	for part := range slices.Chunk(all, recordsPerCall) {
		if err := send(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func filterInParts(
	ctx context.Context, filter func(context.Context, []string) ([]string, error), names []string,
) ([]string, error) {
	var kept []string
	for part := range slices.Chunk(names, namesPerCall) {
		some, err := filter(ctx, part)
		if err != nil {
			return nil, err
		}
		kept = append(kept, some...)
	}
	return kept, nil
}
