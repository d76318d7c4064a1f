package network

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// minter numbers its tokens, which last ten minutes.
type minter struct {
	hostrpc.NetworkControl
	count    int
	away     bool
	rejected string
}

func (m *minter) Token(_ context.Context, req hostrpc.TokenRequest) (model.Token, error) {
	if m.away {
		return model.Token{}, fault.New(apitype.CodeUnavailable, "away")
	}
	m.count++
	m.rejected = req.Rejected
	return model.Token{Value: fmt.Sprint(m.count), RenewIn: 5 * time.Minute, ExpiresIn: 10 * time.Minute}, nil
}

func TestATokenIsKeptUntilItIsDueRejectedOrOutdated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		control := new(minter)
		s := &Service{cfg: Config{Control: control}, daemon: &daemon.Daemon{Log: slog.Default()}}
		held := s.newTokens("")
		source := egress.TokenSource{OAuth2: new(apitype.OAuth2Credential)}
		try := func() (egress.Token, error) {
			return held.get(t.Context(), source, "a.test")
		}
		get := func() []string {
			token, err := try()
			require.NoError(t, err)
			return append([]string{token.Value}, token.Earlier...)
		}
		assert.Equal(t, []string{"1"}, get())
		assert.Equal(t, []string{"1"}, get())
		time.Sleep(6 * time.Minute)
		assert.Equal(t, []string{"2", "1"}, get(), "the last one is masked while it is valid")
		time.Sleep(6 * time.Minute)
		assert.Equal(t, []string{"3", "2"}, get())

		token, err := try()
		require.NoError(t, err)
		token.Rejected()
		assert.Equal(t, "4", get()[0])
		assert.Equal(t, "3", control.rejected)

		control.away = true
		time.Sleep(9 * time.Minute)
		assert.Equal(t, "4", get()[0], "it outlasts an outage")
		s.forgetSecrets()
		_, err = try()
		assert.ErrorIs(t, err, egress.ErrUnreadable, "but not a change of secrets")
	})
}
