package egress

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"
	"golang.org/x/sync/semaphore"

	"github.com/hearth-sandbox/hearth/apitype"
)

const (
	payloadHeader = "X-Amz-Content-Sha256"
	defaultRegion = "us-east-1"
)

var (
	awsName = lazyPattern(`^[A-Za-z0-9-]{1,64}$`)
	// signedScope finds the region and the service in the signature that a client has made with its placeholder keys.
	signedScope = lazyPattern(`^AWS4-HMAC-SHA256 Credential=[^,]*/\d{8}/([\w-]{1,64})/([\w-]{1,64})/aws4_request`)
	hostRegion  = lazyPattern(`[.-]([a-z]{2}(-gov)?-[a-z]+-\d+)\.(amazonaws\.com|api\.aws|on\.aws)`)
	// signablePayload matches the values of payloadHeader with which a body can pass as it is.
	signablePayload = lazyPattern(`^([0-9a-f]{64}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER)$`)
)

func checkAWS(in *apitype.AWSCredential) error {
	switch {
	case in.AccessKeyID == "" || in.SecretAccessKey == "":
		return errors.New("aws needs an access_key_id and a secret_access_key")
	case !awsName().MatchString(in.Service):
		return fmt.Errorf("aws.service is %.100q; it must be a service's signing name, such as s3", in.Service)
	case in.Region != "" && !awsName().MatchString(in.Region):
		return fmt.Errorf("aws.region is %.100q; it must be a name such as eu-west-1", in.Region)
	case strings.Contains(in.AccessKeyID+in.SecretAccessKey+in.SessionToken, "${identity:"):
		return errors.New("the keys of aws cannot be an identity")
	}
	return cmp.Or(
		checkTemplate("aws.access_key_id", in.AccessKeyID),
		checkTemplate("aws.secret_access_key", in.SecretAccessKey),
		checkTemplate("aws.session_token", in.SessionToken),
	)
}

type awsKeys struct {
	aws.Credentials
	rule *apitype.AWSCredential
}

func (k *awsKeys) isS3() bool { return k.rule.Service == "s3" }

func (k *awsKeys) region(r *http.Request) string {
	if k.rule.Region != "" {
		return k.rule.Region
	}
	if match := signedScope().FindStringSubmatch(r.Header.Get("Authorization")); match != nil {
		return match[1]
	}
	if match := hostRegion().FindStringSubmatch(r.Host); match != nil {
		return match[1]
	}
	return defaultRegion
}

// checkService refuses a request that its client has signed for another service than the rule's.
func checkService(r *http.Request, rule *apitype.AWSCredential) error {
	match := signedScope().FindStringSubmatch(r.Header.Get("Authorization"))
	if match != nil && match[2] != rule.Service {
		return fmt.Errorf("no aws credential for this host names the service %s", match[2])
	}
	return nil
}

// isPresigned reports whether a URL has a signature of its own. AWS refuses a request that has two.
func isPresigned(r *http.Request) bool {
	query := r.URL.Query()
	return query.Has("X-Amz-Signature") || query.Has("AWSAccessKeyId")
}

// sign replaces the client's signature. release frees the body, if that had to be read.
func (in *injection) sign(r *http.Request, held *semaphore.Weighted) (release func(), err error) {
	keys := in.aws
	if keys.isS3() && r.Header.Get(payloadHeader) == "" {
		r.Header.Set(payloadHeader, "UNSIGNED-PAYLOAD")
	}
	payload := r.Header.Get(payloadHeader)
	if payload != "" && !signablePayload().MatchString(payload) {
		const format = "the gateway cannot sign the payload %.60q; turn off the client's signing of chunks"
		return nil, refusedBy(fmt.Sprintf(format, payload))
	}
	if payload != "" && keys.rule.Service != "sts" {
		return func() {}, in.addSignature(r, payload)
	}
	body, release, err := holdBody(r, held)
	if err != nil {
		return nil, err
	}
	if keys.rule.Service == "sts" && !onlyAsksIdentity(r, body) {
		err = refusedBy("of STS only GetCallerIdentity is signed, since its other actions return credentials")
	} else {
		err = in.addSignature(r, fmt.Sprintf("%x", sha256.Sum256(body)))
	}
	if err != nil {
		release()
	}
	return release, err
}

// holdBody reads a request's body, and leaves it to be read again.
func holdBody(r *http.Request, held *semaphore.Weighted) (body []byte, release func(), _ error) {
	tooLarge := refusedBy(fmt.Sprintf("a body that must be hashed to be signed may have %d MiB", maxHeldBytes>>20))
	size := r.ContentLength
	if size < 0 {
		size = maxHeldBytes
	}
	if size > maxHeldBytes {
		return nil, nil, tooLarge
	}
	if err := held.Acquire(r.Context(), size); err != nil {
		return nil, nil, err
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, size+1))
	if len(body) > maxHeldBytes {
		err = tooLarge
	}
	if err != nil {
		held.Release(size)
		return nil, nil, err
	}
	kept := int64(len(body))
	held.Release(size - kept)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), kept, nil
	return body, func() { held.Release(kept) }, nil
}

func onlyAsksIdentity(r *http.Request, body []byte) bool {
	params, err := url.ParseQuery(r.URL.RawQuery + "&" + string(body))
	params.Del("Version")
	return err == nil && params.Encode() == "Action=GetCallerIdentity" &&
		r.URL.Path == "/" && r.Header.Get("X-Amz-Target") == ""
}

// addSignature signs a copy that has only the headers which no proxy changes, and leaves the URL as it was spelled.
func (in *injection) addSignature(r *http.Request, payload string) error {
	keys := in.aws
	path := sentPath(r.URL)
	if keys.isS3() {
		path = httpbinding.EscapePath(r.URL.Path, false) // as S3 spells it again
	}
	r.Header.Del("X-Amz-Security-Token")
	signed := &http.Request{
		Method: r.Method, Host: r.Host, Header: http.Header{},
		URL: &url.URL{Scheme: "https", Host: r.Host, Opaque: "//" + r.Host + path, RawQuery: r.URL.RawQuery},
	}
	for name, values := range r.Header {
		if isSigned(name) {
			signed.Header[name] = values
		}
	}
	for name, value := range in.headers {
		if isSigned(name) {
			signed.Header.Set(name, value)
		}
	}
	// A signer remembers keys by their id alone, so it is not shared.
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = keys.isS3() })
	service, region := keys.rule.Service, keys.region(r)
	err := signer.SignHTTP(r.Context(), keys.Credentials, signed, payload, service, region, time.Now())
	if err != nil {
		return err
	}
	r.Host = signed.Host // which has lost a default port
	for _, name := range []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token"} {
		if value := signed.Header.Get(name); value != "" {
			in.headers[name] = value
		}
	}
	_, signature, _ := strings.Cut(in.headers["Authorization"], "Signature=")
	in.masked = append(in.masked, signature)
	return nil
}

func isSigned(header string) bool {
	describesBody := header == "Content-Type" || header == "Content-Encoding" || header == "Content-Md5"
	return describesBody || strings.HasPrefix(header, "X-Amz") && !isRouting(header)
}
