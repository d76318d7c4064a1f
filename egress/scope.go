package egress

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// request is what rules see of an HTTP request.
type request struct {
	method, path, query string
	websocket           bool
}

func summarize(r *http.Request) request {
	return request{method: r.Method, path: sentPath(r.URL), query: r.URL.RawQuery, websocket: asksForWebSocket(r)}
}

// scope is the requests that a credential or a request rule is about.
type scope struct {
	host    rule
	prefix  string
	methods []string
}

func parseScope(host, prefix string, methods []string) (s scope, err error) {
	s.host, err = parseRule(host)
	if err != nil || s.host.name == "" {
		return s, fmt.Errorf("host %.300q must be a name or a *. wildcard, with an optional :port", host)
	}
	s.prefix = prefix
	if prefix != "" && (prefix[0] != '/' || strings.ContainsAny(prefix, "?#* ") || !plainPath(prefix)) {
		return s, fmt.Errorf("path_prefix %.300q must start with / and hold no query, wildcard, space or dot segment",
			prefix)
	}
	for _, method := range methods {
		if !httpguts.ValidHeaderFieldName(method) || method == "*" {
			return s, fmt.Errorf("%.40q is not a method; leave methods out to match any", method)
		}
		s.methods = append(s.methods, strings.ToUpper(method))
	}
	return s, nil
}

// checkVisible refuses a host whose requests the gateway would only relay.
func checkVisible(host rule, passthrough rules) error {
	for _, r := range passthrough {
		sameName := r.matchesName(host.name) || host.matchesName(r.name)
		samePort := r.port == 0 || host.port == 0 || r.port == host.port
		if sameName && samePort {
			return fmt.Errorf("host %q overlaps passthrough %q, whose requests the gateway cannot see",
				host.text, r.text)
		}
	}
	return nil
}

// covers leaves the host to its caller.
func (s *scope) covers(r request) bool {
	if len(s.methods) > 0 && !slices.Contains(s.methods, r.method) {
		return false
	}
	return s.coversPath(r.path) || s.coversPath(r.gitService())
}

func (s *scope) coversPath(path string) bool {
	if s.prefix == "" || s.prefix == "/" {
		return true
	}
	rest, ok := strings.CutPrefix(path, s.prefix)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(s.prefix, "/")) && plainPath(path)
}

// gitService gives the request with which git opens a fetch or a push the path of that fetch or push, so that one
// rule covers both. For any other request it returns nothing.
func (r request) gitService() string {
	repository, opens := strings.CutSuffix(r.path, "/info/refs")
	known := r.query == "service=git-upload-pack" || r.query == "service=git-receive-pack"
	if r.method != http.MethodGet || !opens || !known {
		return ""
	}
	return repository + "/" + strings.TrimPrefix(r.query, "service=")
}

// plainPath reports whether no origin could take the path to be outside its prefix, however it decodes and splits it.
func plainPath(path string) bool {
	_, plain := decodePath(path)
	return plain
}

// decodePath undoes every layer of escapes in a plain path.
func decodePath(path string) (_ string, plain bool) {
	for range 4 {
		for _, segment := range strings.FieldsFunc(path, endsSegment) {
			if strings.Trim(segment, ".") == "" {
				return "", false
			}
		}
		decoded := unescape(path)
		if decoded == path {
			return path, true
		}
		path = decoded
	}
	return "", false
}

func endsSegment(r rune) bool { return strings.ContainsRune(`/\;?#`, r) || r <= ' ' }

var escape = regexp.MustCompile(`%[0-9a-fA-F]{2}`)

// unescape leaves a malformed escape as it is, as lenient servers do.
func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(e string) string {
		s, _ := url.PathUnescape(e)
		return s
	})
}
