package store

import (
	"errors"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/errs"
)

func TestURLsGiveTheKeysThatLanceUses(t *testing.T) {
	for location, want := range map[string]address{
		"s3://b":                   {"s3", "b", ""},
		"S3://b/t.lance/":          {"s3", "b", "t.lance"},
		"gs://b//a b+c/größe":      {"gs", "b", "a b+c/größe"},
		"az://c/50%25/100%/%3F%2a": {"az", "c", "50%/100%/?*"},
	} {
		if got, err := parseObject(location); got != want || err != nil {
			t.Errorf("%s: %+v, %v", location, got, err)
		}
	}
}

func TestBadURLsAreRefusedWithoutTheirSecrets(t *testing.T) {
	for location, want := range map[string]error{
		"s3+ddb://b/t?ddbTableName=SECRET": errs.ErrUnsupported,
		"https://u:SECRET@host/t":          errs.ErrUnsupported,
		"s3://b/a../t":                     errs.ErrUnsupported,
		"s3://id:SECRET@b/t":               errs.ErrUsage,
		"s3://id:SECRET/SECRET@b/t":        errs.ErrUsage,
		"s3://SECRET@b":                    errs.ErrUsage,
		"az://c/t?sv=1&sig=SECRET":         errs.ErrUsage,
		"az://c?sig=SECRET":                errs.ErrUsage,
		"s3:///t":                          errs.ErrUsage,
		"s3://b/a//t":                      errs.ErrInvalid,
		"s3://b/a/%2E%2E/t":                errs.ErrInvalid,
		"s3://b/a%0A":                      errs.ErrInvalid,
	} {
		_, err := parseObject(location)
		if !errors.Is(err, want) || strings.Contains(err.Error()+Redact("open "+location+": failed"), "SECRET") {
			t.Errorf("%s: %v; redacted, it is %s", location, err, Redact(location))
		}
	}
	if text := "s3://b/me@home/t: no such file?"; Redact(text) != text {
		t.Errorf("redacted to %s", Redact(text))
	}
}

func FuzzLocation(f *testing.F) {
	f.Add("s3://b/t%20", "a%41/b?#")
	f.Add("/t", "100%")
	f.Fuzz(func(t *testing.T, root, name string) {
		joined := Join(root, name)
		if scheme(root) == scheme(joined) && Relative(root, joined) != name {
			t.Fatalf("%q comes back as %q", name, Relative(root, joined))
		}
		folder, err := parseObject(root)
		if err != nil {
			return
		}
		file, err := parseObject(joined)
		if err != nil {
			return
		}
		if !strings.HasPrefix(file.key, folder.key) {
			t.Fatalf("the key %q is outside %q", file.key, folder.key)
		}
	})
}
