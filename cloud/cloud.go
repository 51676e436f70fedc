// Package cloud lets the functions of package job take s3://, gs:// and az:// URLs.
// Import it for that effect alone:
//
//	import _ "github.com/rowremap/remap/cloud"
//
// Settings come from job.Runtime.StorageOptions, then from the environment, and credentials
// last from each service's standard chain. No other package links a cloud SDK.
package cloud

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rowremap/remap/internal/store"
)

func init() { store.Cloud = &driver{connections: map[[sha256.Size]byte]*store.Connection{}} }

// service is one kind of object storage.
type service struct {
	// prefix makes the service's own name of an option that all share.
	prefix  string
	options []option
	open    func(ctx context.Context, name string, s *settings, b *bucket) (store.Bucket, error)
}

var services = map[string]service{
	"s3": {"aws_", s3Options, openS3},
	"gs": {"google_", gcsOptions, openGCS},
	"az": {"azure_", azureOptions, openAzure},
}

// driver keeps connections, so that a process finds its credentials and probes a bucket once.
type driver struct {
	mu          sync.Mutex
	connections map[[sha256.Size]byte]*store.Connection
}

// maxConnections bounds what a long-lived process keeps as its credentials rotate.
const maxConnections = 64

func (d *driver) Check(options map[string]string) error { return checkNames(options) }

func (d *driver) Connect(
	ctx context.Context, scheme, name string, options map[string]string,
) (*store.Connection, error) {
	s, err := resolve(services[scheme], options)
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", scheme, name, options, os.Environ()))
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.connections[id]; known != nil {
		return known, nil
	}
	connection := &store.Connection{
		Retries:  s.count("client_max_retries", 10),
		RetryFor: s.duration("client_retry_timeout", 3*time.Minute),
	}
	b := &bucket{client: newClient(s), settings: s}
	if s.err != nil {
		return nil, s.err
	}
	connection.Bucket, err = services[scheme].open(ctx, name, s, b)
	if err != nil {
		return nil, s.redacted(err)
	}
	if len(d.connections) >= maxConnections {
		clear(d.connections)
	}
	d.connections[id] = connection
	return connection, nil
}
