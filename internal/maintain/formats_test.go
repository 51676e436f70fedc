package maintain

import (
	"errors"
	"os"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/testkit"
)

const storedPolicy = `{"format":1,"by":[{"name":"a","id":1},{"name":"s.b","id":3}],` +
	`"curve":"hilbert","fitted":{"file":"5d0c9a41-f3b2-4e68-81a4-d7f09b3e2a56.curve","rows":7},"max_depth":2,` +
	`"target_rows":10,"target_bytes":2048,"budget":4096,"config":{"lance.compaction.max_bytes_per_file":"512"}}`

func TestAPolicyComesBackAsItWasStored(t *testing.T) {
	if again := testkit.Must(decodePolicy([]byte(storedPolicy))).encode(); again != storedPolicy {
		t.Errorf("got %s", again)
	}
}

func TestNewerPoliciesAreRefusedAndDamageIsNamed(t *testing.T) {
	for text, class := range map[string]error{
		`{"format":2,"by":"new"}`:        errs.ErrUnsupported,
		``:                               errs.ErrCorrupt,
		`{}`:                             errs.ErrCorrupt,
		`{"format":1,"max_depth":1000}`:  errs.ErrCorrupt,
		`{"format":1,"budget":-1}`:       errs.ErrCorrupt,
		`{"format":1,"curve":"hilbert"}`: errs.ErrCorrupt,
		`{"format":1,"fitted":{"file":"../../x"}}`: errs.ErrCorrupt,
	} {
		_, err := decodePolicy([]byte(text))
		testkit.WantError(t, err, class)
	}
}

func isClassified(err error) bool {
	return errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrUnsupported)
}

func FuzzPolicy(f *testing.F) {
	f.Add(storedPolicy)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := decodePolicy([]byte(text))
		if err != nil {
			if !isClassified(err) {
				t.Fatal(err)
			}
			return
		}
		if again, err := decodePolicy([]byte(p.encode())); err != nil || again.encode() != p.encode() {
			t.Fatalf("%+v comes back as %+v, %v", p, again, err)
		}
	})
}

func FuzzNotes(f *testing.F) {
	f.Add(testkit.Must(os.ReadFile(testkit.Data("formats", "maintain_v1", "_remap", "maintain", notesFile))))
	f.Fuzz(func(t *testing.T, compressed []byte) {
		if _, err := decodeNotes(compressed); err != nil && !isClassified(err) {
			t.Fatal(err)
		}
	})
}
