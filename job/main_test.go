package job

import (
	"runtime"
	"testing"
)

// The tests run thousands of tiny jobs. With so little that stays, collections would come every few megabytes and
// take a fifth of the time. The ballast spaces them out, and is never touched.
func TestMain(m *testing.M) {
	ballast := make([]byte, 24<<20)
	m.Run()
	runtime.KeepAlive(ballast)
}
