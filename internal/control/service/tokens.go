package service

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// TokenKind says what a token opens.
type TokenKind string

// The kinds of token. Each opens one object and nothing else.
const (
	AccessToken  TokenKind = "access" // a sandbox's commands and files
	VolumeToken  TokenKind = "volume"
	trafficToken TokenKind = "traffic" // a sandbox's ports
	uploadToken  TokenKind = "upload"
	previewToken TokenKind = "preview" // one port, for a time
	keySeed      TokenKind = "key"     // never shown: the secret of a key that a retry must find again
)

const uploadLinkLifetime = time.Hour

// signToken returns the subject and a signature, so any API node can check a token with no table.
func (s *Service) signToken(kind TokenKind, subject string) string {
	mac := hmac.New(sha256.New, s.cfg.TokenKey)
	fmt.Fprintf(mac, "%s %s", kind, subject)
	return subject + "." + hex.EncodeToString(mac.Sum(nil)[:20])
}

func (s *Service) verifyToken(kind TokenKind, token string) (subject string, err error) {
	subject = token[:max(0, strings.LastIndexByte(token, '.'))]
	if !hmac.Equal([]byte(token), []byte(s.signToken(kind, subject))) {
		return "", unauthorized("the %s token is missing or not valid", kind)
	}
	return subject, nil
}

// tokenCaller is a request that has shown its right to one object, and no key.
func (s *Service) tokenCaller(subject string) Caller {
	return Caller{Name: "token", Role: User, Subject: subject, Valid: s.serving}
}

// IsToken reports whether Hearth issued text for a sandbox.
func (s *Service) IsToken(text string) bool {
	_, accessErr := s.verifyToken(AccessToken, text)
	_, trafficErr := s.verifyToken(trafficToken, text)
	return accessErr == nil || trafficErr == nil
}

// Token opens the sandbox or the volume that it was issued for.
type Token struct {
	Kind TokenKind
	Text string
	// Names is the object that the request names in some other way, if it does. The token must agree.
	Names string
}

func (t Token) authenticate(s *Service) (Caller, error) {
	subject, err := s.verifyToken(t.Kind, t.Text)
	if err != nil {
		return Caller{}, err
	}
	c := s.tokenCaller(subject)
	switch {
	case t.Names == "" || t.Names == subject:
		return c, nil
	case t.Kind == VolumeToken:
		return c, unauthorized("the token is another volume's")
	default:
		return c, unauthorized("the access token is another sandbox's")
	}
}

// UploadLink lets whoever has it store one archive for one tenant, for an hour.
type UploadLink string

// NewUploadLink grants an upload under name, which must hold no space.
func (s *Service) NewUploadLink(c Caller, name string) (UploadLink, error) {
	if err := c.Require(User); err != nil {
		return "", err
	}
	if strings.Contains(name, " ") {
		return "", invalid("%.200q is not the name of an upload", name)
	}
	grant := fmt.Appendf(nil, "%d %s %s", time.Now().Add(uploadLinkLifetime).Unix(), name, c.Tenant)
	return UploadLink(s.signToken(uploadToken, base64.RawURLEncoding.EncodeToString(grant))), nil
}

func (link UploadLink) authenticate(s *Service) (Caller, error) {
	encoded, err := s.verifyToken(uploadToken, string(link))
	if err != nil {
		return Caller{}, err
	}
	grant, _ := base64.RawURLEncoding.DecodeString(encoded) // its signature shows that NewUploadLink wrote it
	expiry, rest, _ := strings.Cut(string(grant), " ")
	name, tenant, _ := strings.Cut(rest, " ")
	expiresAt, _ := strconv.ParseInt(expiry, 10, 64)
	if time.Now().Unix() > expiresAt {
		return Caller{}, unauthorized("the upload link has expired")
	}
	c := s.tokenCaller(name)
	c.Tenant = tenant
	return c, nil
}
