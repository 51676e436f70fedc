package cli

import (
	"runtime/debug"
	"testing"
)

func TestRevisionOfEachKindOfBuild(t *testing.T) {
	inClone := func(modified string) []debug.BuildSetting {
		return []debug.BuildSetting{
			{Key: "vcs.revision", Value: "0123456789abcdef0123"},
			{Key: "vcs.modified", Value: modified},
		}
	}
	for _, c := range []struct {
		module   string
		settings []debug.BuildSetting
		want     string
	}{
		{"v0.1.0", inClone("false"), "0123456789ab"},
		{"v0.1.0+dirty", inClone("true"), "0123456789ab-modified"},
		{"v0.0.0-20260102030405-0123456789ab", nil, "0123456789ab"},
		{"v0.1.1-0.20260102030405-0123456789ab", nil, "0123456789ab"},
		{"v0.1.0", nil, "v0.1.0"},
		{"(devel)", nil, "unknown"},
	} {
		build := &debug.BuildInfo{Main: debug.Module{Version: c.module}, Settings: c.settings}
		if got := revisionOf(build); got != c.want {
			t.Errorf("%s: got %s, want %s", c.module, got, c.want)
		}
	}
}
