package egress

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	maxStandIns = 256
	// maxTokenReply is as much of a reply as is held to see whether it issues a token.
	maxTokenReply = 64 << 10
)

// standIns keeps the tokens that a server issues in exchange for a Basic credential, as a container registry does.
// The guest gets a random string in place of each, which the gateway changes back. A client whose stand-in has been
// forgotten is challenged again, and gets another.
type standIns struct {
	mu     sync.Mutex
	issued []issuedToken // oldest first
}

type issuedToken struct {
	standIn, token string
	// basic is what the token was issued for. It is sent only in requests that would have had that.
	basic string
}

func (s *standIns) add(issued issuedToken) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.issued = append(s.issued[max(0, len(s.issued)+1-maxStandIns):], issued)
}

func (s *standIns) tokenFor(authorization, basic string) (token string, found bool) {
	scheme, standIn, _ := strings.Cut(authorization, " ")
	if basic == "" || !strings.EqualFold(scheme, "Bearer") {
		return "", false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.issued, func(t issuedToken) bool { return t.standIn == standIn && t.basic == basic })
	if i < 0 {
		return "", false
	}
	return s.issued[i].token, true
}

// replaceIn returns a body of the same length that has no issued token. It waits for nothing until it is read.
func (s *standIns) replaceIn(body io.ReadCloser, basic string) io.ReadCloser {
	return lazyBody{Closer: body, reader: sync.OnceValues(func() (io.Reader, error) {
		rest := bufio.NewReader(&stickyReader{Reader: body})
		head, fields := readObject(rest)
		if fields == nil && len(head) == maxTokenReply && hasOnlyGrantFields(head) {
			return nil, errLargeGrant
		}
		for _, quoted := range issuedTokens(fields) {
			var token string
			if json.Unmarshal(quoted, &token) != nil || token == "" || !bytes.Contains(head, quoted) {
				continue
			}
			standIn := randomText(len(quoted) - len(`""`))
			s.add(issuedToken{standIn: standIn, token: token, basic: basic})
			head = bytes.ReplaceAll(head, quoted, []byte(`"`+standIn+`"`))
		}
		return io.MultiReader(bytes.NewReader(head), rest), nil
	})}
}

var errLargeGrant = errors.New("a token endpoint's reply is too large to be checked")

type lazyBody struct {
	io.Closer
	reader func() (io.Reader, error)
}

func (b lazyBody) Read(p []byte) (int, error) {
	r, err := b.reader()
	if err != nil {
		return 0, err
	}
	return r.Read(p)
}

// stickyReader repeats an error, so that one which a look ahead has met still reaches the guest.
type stickyReader struct {
	io.Reader
	err error
}

func (r *stickyReader) Read(p []byte) (n int, _ error) {
	if r.err == nil {
		n, r.err = r.Reader.Read(p)
	}
	return n, r.err
}

// readObject returns what it has read, and the fields of the small JSON object that r starts with, if it does.
func readObject(r *bufio.Reader) (read []byte, fields map[string]json.RawMessage) {
	for n := 1; ; n++ {
		start, err := r.Peek(n)
		if err == nil && start[n-1] == '{' {
			break
		}
		if err != nil || !unicode.IsSpace(rune(start[n-1])) {
			return nil, nil
		}
	}
	var head bytes.Buffer
	_ = json.NewDecoder(io.TeeReader(io.LimitReader(r, maxTokenReply), &head)).Decode(&fields)
	return head.Bytes(), fields
}

var (
	tokenFields = []string{"token", "access_token", "refresh_token", "id_token"}
	// grantFields mark a reply as a token endpoint's.
	grantFields = []string{"token_type", "expires_in", "issued_at"}
)

// issuedTokens spares another kind of reply, in which "token" may only be a page's cursor.
func issuedTokens(fields map[string]json.RawMessage) (tokens []json.RawMessage) {
	for _, name := range tokenFields {
		if value, ok := fields[name]; ok {
			tokens = append(tokens, value)
		}
	}
	isGrant := slices.ContainsFunc(grantFields, func(name string) bool { return fields[name] != nil })
	if !isGrant && len(tokens) < len(fields) {
		return nil
	}
	return tokens
}

// hasOnlyGrantFields looks at the start of an object. A guest can make a token as large as it likes, by its scope.
func hasOnlyGrantFields(start []byte) bool {
	known := slices.Concat(tokenFields, grantFields, []string{"scope"})
	decoder := json.NewDecoder(bytes.NewReader(start))
	_, err := decoder.Token()
	for err == nil {
		key, _ := decoder.Token()
		if name, ok := key.(string); ok && !slices.Contains(known, name) {
			return false
		}
		err = decoder.Decode(new(json.RawMessage))
	}
	return true
}

func randomText(length int) string {
	var text strings.Builder
	for text.Len() < length {
		text.WriteString(rand.Text())
	}
	return text.String()[:length]
}
