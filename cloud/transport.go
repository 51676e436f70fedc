package cloud

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/rowremap/remap/internal/store"
)

// maxSockets makes further requests wait, as the columns of a wide table would all be fetched ahead at once.
const maxSockets = 128

// newClient returns what carries a bucket's requests, whichever SDK makes them.
func newClient(s *settings) *http.Client {
	connect := s.duration("connect_timeout", 10*time.Second)
	proxies := httpproxy.FromEnvironment()
	if proxy := s.values["proxy_url"]; proxy != "" {
		if _, err := url.Parse(proxy); err != nil {
			s.refuse("proxy_url", "must be a URL")
		}
		proxies = &httpproxy.Config{HTTPProxy: proxy, HTTPSProxy: proxy, NoProxy: s.values["proxy_excludes"]}
	}
	proxyOf := proxies.ProxyFunc()
	security := &tls.Config{InsecureSkipVerify: s.flag("allow_invalid_certificates"), RootCAs: authorities(s)}
	// This speaks HTTP/1.1 only, where each request has the bandwidth of a connection to itself.
	base := &http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return proxyOf(r.URL) },
		DialContext:         (&net.Dialer{Timeout: connect}).DialContext,
		TLSClientConfig:     security,
		TLSHandshakeTimeout: connect,
		MaxConnsPerHost:     maxSockets,
		MaxIdleConnsPerHost: maxSockets,
		IdleConnTimeout:     15 * time.Second, // S3 closes idle connections after about 20
		DisableCompression:  true,
		WriteBufferSize:     256 << 10,
	}
	return &http.Client{
		Transport:     &transport{base, s.duration("timeout", time.Minute), s.values["user_agent"]},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// authorities returns nil if the system's are all that is trusted.
func authorities(s *settings) *x509.CertPool {
	extra := []byte(s.values["proxy_ca_certificate"])
	if path := s.values["aws_ca_bundle"]; path != "" {
		bundle, err := os.ReadFile(path)
		if err != nil {
			s.refuse("aws_ca_bundle", "names no file that can be read")
		}
		extra = append(extra, '\n')
		extra = append(extra, bundle...)
	}
	if len(extra) == 0 {
		return nil
	}
	system, _ := x509.SystemCertPool()
	pool := cmp.Or(system, x509.NewCertPool())
	if !pool.AppendCertsFromPEM(extra) {
		s.refuse("proxy_ca_certificate or aws_ca_bundle", "holds no PEM certificate")
	}
	return pool
}

// exchange is what became of the last request of a call. The SDKs and their drivers each
// blur that in their own way: one reports a 403 as a missing object.
type exchange struct {
	status   int
	header   http.Header
	err      error // of the network
	brokeOff bool
}

type exchangeKey struct{}

func watch(ctx context.Context) (context.Context, *exchange) {
	e := new(exchange)
	return context.WithValue(ctx, exchangeKey{}, e), e
}

// transport counts requests and bytes, and ends a request on which nothing moves for too long.
type transport struct {
	base      http.RoundTripper
	patience  time.Duration
	userAgent string
}

var errStalled = errors.New("the store did not answer in time")

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	e, watched := request.Context().Value(exchangeKey{}).(*exchange)
	if !watched {
		e = new(exchange)
	}
	// Google's SDK would resume a body by itself, at the wrong byte if its range counts from the end.
	if e.brokeOff {
		return nil, io.ErrUnexpectedEOF
	}
	meter := store.MeterOf(request.Context())
	meter.Requests.Add(1)
	ctx, cancel := context.WithCancelCause(request.Context())
	watchdog := time.AfterFunc(t.patience, func() { cancel(errStalled) })
	end := func() {
		watchdog.Stop()
		cancel(nil)
	}
	request = request.Clone(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = &meteredBody{request.Body, &meter.Sent, func(error) { watchdog.Reset(t.patience) }, func() {}}
	}
	if t.userAgent != "" {
		request.Header.Set("User-Agent", t.userAgent)
	}
	response, err := t.base.RoundTrip(request)
	if err != nil {
		*e = exchange{err: cmp.Or(context.Cause(ctx), err)}
		end()
		return nil, err
	}
	*e = exchange{status: response.StatusCode, header: response.Header}
	response.Body = &meteredBody{response.Body, &meter.Received, func(err error) {
		watchdog.Reset(t.patience)
		if err != nil && !errors.Is(err, io.EOF) {
			e.brokeOff = true
		}
	}, end}
	return response, nil
}

type meteredBody struct {
	io.ReadCloser
	bytes  *atomic.Int64
	read   func(error)
	closed func()
}

func (b *meteredBody) Read(dst []byte) (int, error) {
	n, err := b.ReadCloser.Read(dst)
	b.bytes.Add(int64(n))
	b.read(err)
	return n, err
}

func (b *meteredBody) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}
