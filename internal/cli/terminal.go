package cli

import (
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progressBar shows the stage that a job is in. The zero value shows nothing.
type progressBar struct {
	mu      sync.Mutex
	out     io.Writer
	started time.Time
	stage   string
	bar     *progressbar.ProgressBar
}

// A job that is done sooner than this shows no bar.
const quietTime = 300 * time.Millisecond

func (p *progressBar) update(stage string, done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out == nil || total <= 0 || time.Since(p.started) < quietTime {
		return
	}
	if p.bar == nil || stage != p.stage {
		p.stage, p.bar = stage, progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(stage),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(), progressbar.OptionFullWidth())
	}
	_ = p.bar.Set64(done)
}

func (p *progressBar) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}

// interruptible lets a signal end a read that waits on a pipe or a terminal.
func interruptible(ctx context.Context, file *os.File) io.Reader {
	if info, err := file.Stat(); err != nil || info.Mode().IsRegular() {
		return file
	}
	return waitingReader{ctx, file}
}

type waitingReader struct {
	ctx  context.Context
	file *os.File
}

func (r waitingReader) Read(dst []byte) (int, error) {
	type result struct {
		n   int
		err error
	}
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	done := make(chan result, 1)
	go func() {
		n, err := r.file.Read(dst)
		done <- result{n, err}
	}()
	select {
	case read := <-done:
		return read.n, read.err
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}
