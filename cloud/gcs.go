package cloud

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"

	"cloud.google.com/go/storage"
	"gocloud.dev/blob"
	"gocloud.dev/blob/gcsblob"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/googleapi"
	clientoption "google.golang.org/api/option"

	"github.com/rowremap/remap/internal/store"
)

var gcsOptions = []option{
	{
		names:      "service_account google_service_account google_service_account_path service_account_path",
		credential: true, secret: true,
	},
	{names: "service_account_key google_service_account_key", credential: true, secret: true},
	{names: "application_credentials google_application_credentials", credential: true},
	{names: "bearer_token google_storage_token google_bearer_token", credential: true, secret: true},
	{names: "skip_signature google_skip_signature"},
	{names: "base_url google_base_url"},
}

type gcsBucket struct {
	*bucket
	api *storage.BucketHandle
	// uploads is where an upload in parts starts.
	uploads string
}

func openGCS(ctx context.Context, name string, s *settings, shared *bucket) (store.Bucket, error) {
	b := &gcsBucket{bucket: shared}
	b.explain = explainGCS
	b.listed = listedGCS
	// Tokens are renewed long after the job that connected has ended.
	ctx = context.WithoutCancel(ctx)
	tokens, base, err := googleAccess(ctx, s)
	if err != nil {
		return nil, err
	}
	if tokens != nil {
		b.client.Transport = &oauth2.Transport{Source: tokens, Base: b.client.Transport}
	}
	client, err := storage.NewClient(ctx, clientoption.WithHTTPClient(b.client),
		clientoption.WithEndpoint(base+"/storage/v1/"), clientoption.WithTelemetryDisabled())
	if err != nil {
		return nil, err
	}
	client.SetRetry(storage.WithPolicy(storage.RetryNever))
	b.api = client.Bucket(name)
	b.uploads = base + "/upload/storage/v1/b/" + name + "/o"
	b.blobs, err = gcsblob.OpenBucket(ctx, nil, name, &gcsblob.Options{Client: client})
	return b, err
}

// googleAccess returns the service's URL, and what signs requests unless they go without.
func googleAccess(ctx context.Context, s *settings) (tokens oauth2.TokenSource, base string, err error) {
	key := []byte(s.values["service_account_key"])
	if from := cmp.Or(s.values["service_account"], s.values["application_credentials"]); len(key) == 0 && from != "" {
		key, err = os.ReadFile(from)
		if err != nil {
			s.refuse("service_account or application_credentials", "names no file that can be read")
		}
	}
	var account struct {
		Type google.CredentialsType `json:"type"`
		// These two are how Lance is pointed at an emulator.
		BaseURL      string `json:"gcs_base_url"`
		DisableOAuth bool   `json:"disable_oauth"`
	}
	if len(key) > 0 && json.Unmarshal(key, &account) != nil {
		s.refuse("service_account_key", "or the file of credentials is not a JSON key")
	}
	s.values["base_url"] = cmp.Or(s.values["base_url"], account.BaseURL)
	anonymous := s.flag("skip_signature") || account.DisableOAuth
	if emulator := os.Getenv("STORAGE_EMULATOR_HOST"); emulator != "" && s.values["base_url"] == "" {
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		s.values["base_url"] = emulator
		s.values["allow_http"] = "true"
		anonymous = true
	}
	base = cmp.Or(s.endpoint("base_url"), "https://storage.googleapis.com")
	var found *google.Credentials
	switch {
	case s.err != nil || anonymous:
		return nil, base, s.err
	case s.values["bearer_token"] != "":
		return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: s.values["bearer_token"]}), base, nil
	case len(key) > 0:
		found, err = google.CredentialsFromJSONWithType(ctx, key, account.Type, storage.ScopeReadWrite)
	default:
		found, err = google.FindDefaultCredentials(ctx, storage.ScopeReadWrite)
	}
	if err != nil {
		return nil, "", err
	}
	return found.TokenSource, base, nil
}

func explainGCS(err error) (code, message string) {
	if api, ok := errors.AsType[*googleapi.Error](err); ok {
		message = api.Message
	}
	return "", message
}

func listedGCS(found *blob.ListObject) string {
	var object storage.ObjectAttrs
	found.As(&object)
	return cmp.Or(object.Prefix, object.Name)
}

// Tail goes past gocloud, which has no range that counts from the end.
func (b *gcsBucket) Tail(ctx context.Context, key string, length int64) (io.ReadCloser, store.Object, error) {
	return b.open(ctx, key, true, func(ctx context.Context) (sizedReader, error) {
		return b.api.Object(key).NewRangeReader(ctx, -length, -1)
	})
}

func (b *gcsBucket) Put(ctx context.Context, target store.Target, body *io.SectionReader) error {
	return b.do(ctx, func(ctx context.Context) error {
		return b.blobs.Upload(ctx, target.Key, body, &blob.WriterOptions{
			ContentType: contentType, IfNotExist: target.Mode == store.Exclusive,
			Metadata:   map[string]string{writerKey: target.Writer},
			BufferSize: -1, // one request, with no copy of the body
		})
	})
}

// gcsUpload is a resumable upload, the only kind in parts that takes a condition. The SDK's
// would keep a part in memory for each open file.
type gcsUpload struct {
	*bucket
	session string
}

// request sends a request of the JSON API.
func (b *bucket) request(
	ctx context.Context, method, address string, header http.Header, body *io.SectionReader,
	check func(*http.Response) error,
) (*exchange, error) {
	return b.call(ctx, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, method, address, nil)
		if err != nil {
			return err
		}
		maps.Copy(request.Header, header)
		if body != nil {
			request.Body = io.NopCloser(body)
			request.ContentLength = body.Size()
		}
		response, err := b.client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err := check(response); err != nil {
			return err
		}
		_, _ = io.Copy(io.Discard, response.Body) // to keep the connection
		return nil
	})
}

func (b *gcsBucket) Begin(ctx context.Context, target store.Target) (store.Upload, error) {
	query := url.Values{"uploadType": {"resumable"}, "name": {target.Key}}
	if target.Mode == store.Exclusive {
		query.Set("ifGenerationMatch", "0")
	}
	object, err := json.Marshal(map[string]any{
		"name": target.Key, "contentType": contentType, "metadata": map[string]string{writerKey: target.Writer},
	})
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Type": {"application/json"}}
	body := io.NewSectionReader(bytes.NewReader(object), 0, int64(len(object)))
	e, err := b.request(ctx, http.MethodPost, b.uploads+"?"+query.Encode(), header, body, googleapi.CheckResponse)
	if err != nil {
		return nil, err
	}
	return &gcsUpload{b.bucket, e.header.Get("Location")}, nil
}

func (u *gcsUpload) Sequential() bool { return true }

func contentRange(offset int64, body *io.SectionReader, total any) http.Header {
	return http.Header{"Content-Range": {fmt.Sprintf("bytes %d-%d/%v", offset, offset+body.Size()-1, total)}}
}

// Send may repeat bytes that have arrived, which the service passes over.
func (u *gcsUpload) Send(ctx context.Context, _ int, offset int64, body *io.SectionReader) error {
	keptAll := func(response *http.Response) error {
		// This status is how the service asks for the next part.
		if response.StatusCode != http.StatusPermanentRedirect {
			if err := googleapi.CheckResponse(response); err != nil {
				return err
			}
			return errors.New("the upload ended early")
		}
		if !strings.HasSuffix(response.Header.Get("Range"), fmt.Sprint("-", offset+body.Size()-1)) {
			return io.ErrShortWrite
		}
		return nil
	}
	_, err := u.request(ctx, http.MethodPut, u.session, contentRange(offset, body, "*"), body, keptAll)
	return err
}

func (u *gcsUpload) Complete(ctx context.Context, _ int, offset int64, last *io.SectionReader) error {
	header := contentRange(offset, last, offset+last.Size())
	_, err := u.request(ctx, http.MethodPut, u.session, header, last, googleapi.CheckResponse)
	return err
}

func (u *gcsUpload) Abort(ctx context.Context) error {
	const cancelled = 499
	_, err := u.request(ctx, http.MethodDelete, u.session, nil, nil, func(response *http.Response) error {
		if response.StatusCode == cancelled {
			return nil
		}
		return googleapi.CheckResponse(response)
	})
	return err
}
