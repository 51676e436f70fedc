package pin

import (
	"errors"
	"testing"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/testkit"
)

const stored = `{"format":1,"version":3,"transaction":"t",` +
	`"created":"2026-01-02T03:04:05Z","expires":"2026-01-02T09:04:05Z","label":"x"}`

func TestNewerFormatsAreRefusedAndDamageIsNamed(t *testing.T) {
	for value, class := range map[string]error{
		`{"format": 2, "version": "new"}`: errs.ErrUnsupported,
		"":                                errs.ErrCorrupt,
		"{}":                              errs.ErrCorrupt,
		`{"format": 1}`:                   errs.ErrCorrupt,
	} {
		_, err := parsePin(uuid.NewString(), value)
		testkit.WantError(t, err, class)
	}
}

func FuzzPinAndLease(f *testing.F) {
	id := uuid.NewString()
	f.Add(stored)
	f.Add(`{"format":1,"expires":"2026-01-02T09:04:05Z","version":3,"doomed":["data/x"]}`)
	f.Fuzz(func(t *testing.T, value string) {
		err := decode([]byte(value), &Lease{})
		if err != nil && !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrUnsupported) {
			t.Fatal(err)
		}
		p, err := parsePin(id, value)
		if err != nil {
			return
		}
		if again, err := parsePin(id, *p.Value()); err != nil || *again.Value() != *p.Value() {
			t.Fatalf("%+v comes back as %+v, %v", p, again, err)
		}
	})
}
