//go:build !servers

package cloud

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestOnlyThisPackagePullsInAnSDK(t *testing.T) {
	sdk := regexp.MustCompile(`(?m)^(gocloud\.dev|github\.com/(aws|Azure)|cloud\.google\.com|` +
		`google\.golang\.org/api|golang\.org/x/oauth2)/.*`)
	find := func(packages ...string) string {
		list := exec.Command("go", append([]string{"list", "-deps"}, packages...)...)
		return string(sdk.Find(testkit.Must(list.Output())))
	}
	found := find("../job", "../rowmap", "../sweep", "../coverage", "../counts", "../simd", "../internal/...")
	if found != "" {
		t.Errorf("%s is linked without this package", found)
	}
	if find("../cmd/remap") == "" || find("../cmd/rowmapgen") == "" {
		t.Error("a command has no SDK")
	}
}

func TestEachOptionIsDocumentedAndHasAVariable(t *testing.T) {
	manual := string(testkit.Must(os.ReadFile("../docs/object-storage.md")))
	for _, v := range services {
		for _, o := range v.all() {
			names := strings.Fields(o.names)
			if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(manual, "`"+name+"`") }) {
				t.Errorf("the manual lacks %s", names[0])
			}
			if !slices.ContainsFunc(names, inEnvironment.MatchString) {
				t.Errorf("%s cannot come from the environment", names[0])
			}
		}
	}
}

func TestOptionsComeBeforeTheEnvironment(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_REGION": "theirs", "AWS_TIMEOUT": "5s", "AWS_SESSION_TOKEN": "theirs", "TOKEN": "other",
	} {
		t.Setenv(name, value)
	}
	s := testkit.Must(resolve(services["s3"], map[string]string{"Region": "ours", "account_key": "for Azure"}))
	if s.values["aws_region"] != "ours" || s.values["timeout"] != "5s" || s.values["aws_session_token"] != "theirs" {
		t.Errorf("got %v", s.values)
	}
	s = testkit.Must(resolve(services["s3"], map[string]string{"access_key_id": "ours"}))
	if s.values["aws_session_token"] != "" {
		t.Error("a key from the options has the environment's token")
	}
}

func TestSpaceAroundOptionsIsIgnored(t *testing.T) {
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret\n")
	t.Setenv("AWS_ALLOW_HTTP", "true\r")
	s := testkit.Must(resolve(services["s3"], map[string]string{"region ": " eu-west-1\r\n"}))
	if s.values["aws_region"] != "eu-west-1" || !s.flag("allow_http") || s.redact("a secret") != "a ***" {
		t.Errorf("got %q", s.values)
	}
}

func TestBadOptionsAreNamedAndTheirValuesAreNot(t *testing.T) {
	const closed = "http://127.0.0.1:1" // each case fails before any request
	valid := map[string]string{
		"endpoint": closed, "base_url": closed, "allow_http": "true", "region": "r",
		"skip_signature": "true", "account_name": "tests",
	}
	for _, c := range []struct{ scheme, name, value, want string }{
		{"s3", "regoin", "x", `"regoin" is unknown`},
		{"s3", "wJalr/SECRET", "", "is unknown"},
		{"s3", "aws_region", "SECRET", "given twice"},
		{"s3", "allow_http", "false", "needs allow_http"},
		{"s3", "endpoint", "http://a:SECRET@127.0.0.1", "without credentials"},
		{"s3", "client_max_retries", "SECRET", "client_max_retries must be a whole number"},
		{"s3", "timeout", "-1s", "timeout must be a length of time"},
		{"s3", "aws_ca_bundle", "/SECRET", "aws_ca_bundle"},
		{"az", "account_name", "SECRET/", "account_name"},
		{"az", "sas_token", "SECRET", "sas_token"},
		{"gs", "service_account", `{"SECRET": 1}`, "names no file"},
		{"gs", "service_account_key", "SECRET", "not a JSON key"},
	} {
		options := maps.Clone(valid)
		options[c.name] = c.value
		_, err := store.Cloud.Connect(t.Context(), c.scheme, "b", options)
		message := fmt.Sprint(err)
		if !errors.Is(err, errs.ErrUsage) || !strings.Contains(message, c.want) || strings.Contains(message, "SECRET") {
			t.Errorf("%s=%s: %v", c.name, c.value, err)
		}
	}
}
