package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"

	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/peer"
	"github.com/hearth-sandbox/hearth/internal/lib/apikey"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/datadir"
	"github.com/hearth-sandbox/hearth/store"
)

func (n *Node) startService(ctx context.Context) error {
	adminKey, err := n.addAdminKey(ctx)
	if err != nil {
		return err
	}
	if err := n.addBasePool(ctx); err != nil {
		return err
	}
	if !n.opts.Host { // a trusted host registers its own kit
		if err := n.registerPrograms(ctx); err != nil {
			return err
		}
	}
	if err := n.store.SetIssuer(ctx, n.issuer(), n.opts.IdentityIssuer != ""); err != nil {
		return err
	}
	signIn, err := n.opts.OIDC.signIn()
	if err != nil {
		return err
	}
	remotes := &peer.Remotes{Identity: n.identity}
	started, err := service.New(ctx, service.Config{
		Store: n.store, Placer: n.placer, Keys: n.keys, TokenKey: n.tokenKey, Metrics: n.metrics, Log: n.log,
		BaseShape: n.opts.BaseShape, ImageRefresh: n.opts.ImageRefresh, Remote: remotes.Get, Gateway: n.outbound,
		SignIn: signIn,
	})
	if err != nil {
		return err
	}
	n.service = started
	n.background(started.Run)
	if _, err := started.Authenticate(service.APIKey{Secret: adminKey}); err != nil {
		n.log.Warn("this node's admin key has been revoked; "+datadir.AdminKeyAdvice, "folder", n.opts.DataDir)
	}
	return nil
}

// issuer is the URL at which others find the keys that sign sandboxes' identities.
func (n *Node) issuer() string {
	if n.opts.IdentityIssuer == "" && n.opts.Domain != "" {
		return "https://api." + n.opts.Domain
	}
	return cmp.Or(n.opts.IdentityIssuer, n.info.URL)
}

func (n *Node) addAdminKey(ctx context.Context) (string, error) {
	stored, err := datadir.ReadAdminKey(n.opts.DataDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	key := cmp.Or(n.opts.AdminKey, stored, apikey.New())
	hash, ok := apikey.Hash(key)
	if !ok {
		return "", errors.New("the admin key must be hearth_ followed by 40 hex digits")
	}
	if key != stored {
		if err := durable.WriteFile(n.path(datadir.AdminKeyFile), []byte(key+"\n")); err != nil {
			return "", err
		}
	}
	return key, n.store.AddKey(ctx, model.System, store.Key{
		ID: ident.New(), Hash: hash[:], Role: "admin", Name: service.OperatorName, Owner: service.OperatorName,
	})
}

func (n *Node) baseSpec() model.Spec {
	return model.Spec{StartPoint: model.BaseBuild, Shape: n.opts.BaseShape}
}

func (n *Node) addBasePool(ctx context.Context) error {
	pool := model.Pool{Template: model.BaseBuild, Spec: n.baseSpec(), Min: n.opts.PoolMin, Max: n.opts.PoolMax}
	if n.opts.SetPool {
		return n.store.PutPool(ctx, model.System, pool)
	}
	return n.store.DefaultPool(ctx, pool)
}
