package cloud

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// option is a setting under all the names that Lance has for it. Code uses the first.
type option struct {
	names string
	// A credential is taken from the environment only if the options hold none, so that
	// a key from one place never meets a token from another.
	credential, secret bool
}

// sharedOptions also go by their name behind each service's prefix.
var sharedOptions = []option{
	{names: "allow_http azure_storage_allow_http azure_storage_use_http"},
	{names: "allow_invalid_certificates"},
	{names: "connect_timeout"},
	{names: "timeout request_timeout read_timeout"},
	{names: "proxy_url"},
	{names: "proxy_excludes"},
	{names: "proxy_ca_certificate"},
	{names: "user_agent"},
	{names: "client_max_retries object_store_client_max_retries"},
	{names: "client_retry_timeout object_store_client_retry_timeout"},
	// These tune Lance's own client. They are taken so that one set of options serves both.
	{names: "block_size"}, {names: "download_retry_count"}, {names: "pool_idle_timeout"},
	{names: "pool_max_idle_per_host"}, {names: "http1_only"},
}

func (v service) all() []option {
	all := slices.Clone(v.options)
	for _, shared := range sharedOptions {
		names := strings.Fields(shared.names)
		names = slices.DeleteFunc(names, func(name string) bool {
			return strings.HasPrefix(name, "azure_") && v.prefix != "azure_"
		})
		all = append(all, option{names: strings.Join(append(names, v.prefix+names[0]), " ")})
	}
	return all
}

var (
	// Bare names such as TOKEN and ENDPOINT mean other things in most environments.
	inEnvironment = regexp.MustCompile(`^(aws|azure|azurite|google|object_store)_`)
	// Anything else may be a secret that was typed in the place of a name.
	likeAName = regexp.MustCompile(`^([a-z_.-]|s3){1,40}$|^[A-Z]+(_[A-Z3]+)+$`)
)

func plainName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func checkNames(options map[string]string) error {
	var known []string
	for _, v := range services {
		for _, o := range v.all() {
			known = append(known, strings.Fields(o.names)...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		if slices.Contains(known, plainName(name)) {
			continue
		}
		if !likeAName.MatchString(name) {
			name = "***"
		}
		return errs.Usage("the storage option %q is unknown; docs/object-storage.md lists those that are supported",
			name)
	}
	return nil
}

// settings are the values of a service's options. Reading a bad one sets err, which never shows it.
type settings struct {
	values  map[string]string
	secrets []string
	err     error
}

func resolve(v service, options map[string]string) (*settings, error) {
	s := &settings{values: map[string]string{}, err: checkNames(options)}
	hasCredentials := false
	for _, o := range v.all() {
		names := strings.Fields(o.names)
		for name, value := range options {
			// A value from a secret's file, or from one saved on Windows, comes with its line's end.
			value = strings.TrimSpace(value)
			if !slices.Contains(names, plainName(name)) || value == "" {
				continue
			}
			if other := s.values[names[0]]; other != "" && other != value {
				s.refuse(names[0], "is given twice, with different values")
			}
			s.values[names[0]] = value
			hasCredentials = hasCredentials || o.credential
		}
	}
	for _, o := range v.all() {
		names := strings.Fields(o.names)
		for _, name := range names {
			if inEnvironment.MatchString(name) && (!o.credential || !hasCredentials) {
				s.values[names[0]] = cmp.Or(s.values[names[0]], strings.TrimSpace(os.Getenv(strings.ToUpper(name))))
			}
		}
		if o.secret {
			s.hide(s.values[names[0]])
		}
	}
	return s, s.err
}

func (s *settings) refuse(name, reason string) {
	if s.err != nil {
		return // the first fault is reported
	}
	s.err = errs.Usage("the storage option %s %s", name, reason)
}

func (s *settings) flag(name string) bool {
	switch strings.ToLower(s.values[name]) {
	case "true", "1", "on", "yes", "y":
		return true
	case "", "false", "0", "off", "no", "n":
	default:
		s.refuse(name, "must be true or false")
	}
	return false
}

func (s *settings) count(name string, otherwise int) int {
	n, err := strconv.Atoi(cmp.Or(s.values[name], strconv.Itoa(otherwise)))
	if err != nil || n < 0 {
		s.refuse(name, "must be a whole number")
	}
	return n
}

// duration takes a bare number as seconds.
func (s *settings) duration(name string, otherwise time.Duration) time.Duration {
	text := cmp.Or(strings.ReplaceAll(s.values[name], " ", ""), otherwise.String())
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	length, err := time.ParseDuration(text)
	if err != nil || length <= 0 {
		s.refuse(name, "must be a length of time, such as 30s")
	}
	return length
}

// endpoint returns a service's URL without a slash at its end, or "".
func (s *settings) endpoint(name string) string {
	if s.values[name] == "" {
		return ""
	}
	u, err := url.Parse(s.values[name])
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "":
		s.refuse(name, "must be an http:// or https:// URL without credentials or a query")
	case u.Scheme == "http" && !s.flag("allow_http"):
		s.refuse(name, "is an http:// URL, which needs allow_http=true")
	}
	return strings.TrimRight(s.values[name], "/")
}

func (s *settings) hide(secret string) {
	if secret != "" {
		s.secrets = append(s.secrets, secret, url.QueryEscape(secret))
	}
}

func (s *settings) redact(text string) string {
	for _, secret := range s.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return store.Redact(text)
}

// redacted keeps the class of an error that has nothing to hide.
func (s *settings) redacted(err error) error {
	if text := s.redact(err.Error()); text != err.Error() {
		return &failure{text: text}
	}
	return err
}
