package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/job"
)

// storageFlags are a run's settings for object storage, and what it asked of that.
type storageFlags struct {
	given   []string
	options map[string]string
	traffic job.Traffic
}

func (s *storageFlags) declare(flags *pflag.FlagSet) {
	flags.StringArrayVar(&s.given, "storage-option", nil,
		"set `KEY=VALUE` for s3://, gs:// and az://, such as region=eu-west-1; may be repeated")
}

// parse is not left to the flag library, whose errors would repeat a secret.
func (s *storageFlags) parse() error {
	s.options = map[string]string{}
	for i, pair := range s.given {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errs.Usage("--storage-option number %d is not of the form KEY=VALUE", i+1)
		}
		s.options[key] = value
	}
	if store.Cloud == nil {
		return nil
	}
	return store.Cloud.Check(s.options)
}

func (s *storageFlags) describe(out io.Writer) {
	if used := s.traffic.Report(); used.Requests > 0 {
		fmt.Fprintf(out, "object storage: requests %s, read %s, written %s\n",
			number(used.Requests), byteSize(used.BytesRead), byteSize(used.BytesWritten))
	}
}
