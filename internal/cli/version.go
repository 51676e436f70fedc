package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/simd"
)

// revision is set by the linker in release builds, which do not ask Go to look at the repository.
var revision string

const revisionDigits = 12 // as many as a module's pseudo-version has

var versionCommand = command{
	name: "version", summary: "print the version, the commit and the kernels in use",
	usage: []string{"remap --version"},
	about: `
Print remap's version, the commit that it was built from, and the kernels that it chose for this
processor: avx2, neon or go.`,
	example: "remap --version --json",
	define:  func(c *call) func(context.Context) error { return c.printVersion },
}

type versionReport struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Kernels  string `json:"kernels"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (c *call) printVersion(context.Context) error {
	if _, err := c.arguments(); err != nil {
		return err
	}
	build, _ := debug.ReadBuildInfo()
	r := versionReport{
		Version:  commit.Version,
		Commit:   cmp.Or(revision, revisionOf(build)),
		Kernels:  simd.Kernels(),
		Go:       runtime.Version(),
		Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	return c.print(r, func(out io.Writer) {
		fmt.Fprintf(out, "remap %s (commit %s, %s kernels, %s %s)\n", r.Version, r.Commit, r.Kernels, r.Go, r.Platform)
	})
}

// revisionOf finds the commit of a build in a clone, or of a module that Go fetched.
// For one fetched by its tag, Go records only the tag.
func revisionOf(build *debug.BuildInfo) string {
	if build == nil {
		return "unknown"
	}
	settings := map[string]string{}
	for _, setting := range build.Settings {
		settings[setting.Key] = setting.Value
	}
	if full := settings["vcs.revision"]; full != "" {
		if settings["vcs.modified"] == "true" {
			return fmt.Sprintf("%.*s-modified", revisionDigits, full)
		}
		return fmt.Sprintf("%.*s", revisionDigits, full)
	}
	pseudoVersion := regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})$`)
	if match := pseudoVersion.FindStringSubmatch(build.Main.Version); match != nil {
		return match[1]
	}
	if build.Main.Version == "" || build.Main.Version == "(devel)" {
		return "unknown"
	}
	return build.Main.Version
}
