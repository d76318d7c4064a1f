package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/cli/browser"
)

// signInPatience is how long a person has at the provider.
const signInPatience = 10 * time.Minute

func wantsSignIn(cmd *cobra.Command, server string, hasKey bool) bool {
	if cmd.Flags().Changed("sso") {
		wanted, _ := cmd.Flags().GetBool("sso")
		return wanted
	}
	if hasKey || !term.IsTerminal(stdinFD) {
		return false
	}
	c, err := client.New(server, "")
	if err != nil {
		return false // the login by key reports it
	}
	defer c.Close()
	options, err := c.SignInOptions(cmd.Context())
	return err == nil && options.OIDC
}

// signIn returns the key of a new session.
func signIn(cmd *cobra.Command, server string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), signInPatience, errors.New("nobody has signed in in time"))
	defer cancel()
	c, err := client.New(server, "")
	if err != nil {
		return "", err
	}
	defer c.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	attempt, err := c.BeginSignIn(ctx, apitype.SignInRequest{Server: server, LoopbackPort: port})
	if err != nil {
		return "", err
	}
	code, err := awaitCode(ctx, cmd, listener, attempt)
	if err != nil {
		return "", err
	}
	req := apitype.SessionRequest{Server: server, Code: code, Verifier: attempt.Verifier}
	if cmd.Flags().Changed("tenant") {
		req.Tenant = new(stringFlag(cmd, "tenant"))
	}
	session, err := c.CreateSession(ctx, req)
	if err != nil {
		return "", err
	}
	describeSession(cmd.OutOrStdout(), session)
	return session.Key.Key, nil
}

func describeSession(w io.Writer, s *apitype.Session) {
	printRow(w, []any{fmt.Sprintf("You are %s, with the role %s in %s, until %s.",
		s.Owner, s.Role, cmp.Or(s.Tenant, "the root tenant"), s.ExpiresAt.Local().Format(time.DateTime))})
	for _, tenant := range s.OtherTenants {
		printRow(w, []any{fmt.Sprintf("You can also log in with --tenant=%s.", quote(tenant))})
	}
}

// awaitCode takes the provider's answer from a browser on this machine, or from the address that a person pastes.
func awaitCode(
	ctx context.Context, cmd *cobra.Command, listener net.Listener, attempt *apitype.SignInAttempt,
) (string, error) {
	answers := make(chan url.Values, 1)
	offer := func(answer url.Values) bool {
		if answer.Get("state") != attempt.State {
			return false
		}
		select {
		case answers <- answer:
		default: // the first answer counts
		}
		return true
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: answerHandler(offer)}
	go server.Serve(listener) //nolint:errcheck // it ends with Shutdown
	defer shutDown(server)
	go readPasted(cmd, offer)

	printRow(cmd.ErrOrStderr(), []any{"Sign in at " + attempt.URL})
	fmt.Fprintln(cmd.ErrOrStderr(), "If the browser is on another machine, paste the address at which it ends here.")
	browser.Visit(attempt.URL)
	select {
	case answer := <-answers:
		if answer.Get("code") == "" {
			return "", fmt.Errorf("the provider has refused the sign-in: %.300q",
				cmp.Or(answer.Get("error_description"), answer.Get("error")))
		}
		return answer.Get("code"), nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func answerHandler(offer func(url.Values) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !offer(r.URL.Query()) {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintln(w, "You can close this page, and go back to the terminal.")
	}
}

// shutDown lets the browser have its page, and does not wait long for its spare connections.
func shutDown(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_ = server.Shutdown(ctx)
}

func readPasted(cmd *cobra.Command, offer func(url.Values) bool) {
	for lines := bufio.NewScanner(cmd.InOrStdin()); lines.Scan(); {
		address, err := url.Parse(strings.TrimSpace(lines.Text()))
		if err == nil && offer(address.Query()) {
			return
		}
		fmt.Fprintln(cmd.ErrOrStderr(),
			"That is not where this sign-in ends. The address begins with http://127.0.0.1.")
	}
}

// endSession counts one that has ended already as done.
func endSession(ctx context.Context, saved endpoint) error {
	c, err := client.New(saved.URL, saved.Key)
	if err != nil {
		return err
	}
	defer c.Close()
	err = c.EndSession(ctx)
	if err != nil && !client.IsCode(err, apitype.CodeUnauthorized) {
		return fmt.Errorf("the login is forgotten, but its session lasts until it expires: %w", err)
	}
	return nil
}
