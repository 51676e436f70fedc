package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/rowremap/remap/job"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progressBar shows the stage that a job is in: as a bar on a terminal, and else as
// a line now and then. The zero value shows nothing.
type progressBar struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool
	program  string
	// started is when the job did, and stageStarted when its stage did.
	started, stageStarted, shown time.Time
	stage                        string
	bar                          *progressbar.ProgressBar
}

const (
	// A job that is done sooner than this shows no bar.
	quietTime = 300 * time.Millisecond
	barTime   = 100 * time.Millisecond
	lineTime  = 30 * time.Second
)

func (p *progressBar) start(out io.Writer, program string) {
	p.out = out
	p.terminal = isTerminal(out)
	p.program = program
	p.started = time.Now()
}

func (p *progressBar) update(stage string, done, total int64) {
	p.show(stage, done, total, func() string { return stage })
}

func (p *progressBar) copying(done, total job.Amount) {
	p.show("copying", done.Rows, total.Rows, func() string {
		return fmt.Sprintf("copying: %s of %s rows, %s of %s",
			number(done.Rows), number(total.Rows), byteSize(done.Bytes), byteSize(total.Bytes))
	})
}

func (p *progressBar) show(stage string, done, total int64, describe func() string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if stage != p.stage {
		p.stage = stage
		p.stageStarted = now
		p.bar = nil
	}
	switch {
	case p.out == nil || total <= 0 || done <= 0:
	case p.terminal && now.Sub(p.started) >= quietTime && now.Sub(p.shown) >= barTime:
		p.shown = now
		if p.bar == nil {
			p.bar = progressbar.NewOptions64(total,
				progressbar.OptionSetWriter(p.out), progressbar.OptionClearOnFinish(), progressbar.OptionFullWidth())
		}
		p.bar.ChangeMax64(total)
		p.bar.Describe(describe())
		_ = p.bar.Set64(done)
	case !p.terminal && now.Sub(p.started) >= lineTime && now.Sub(p.shown) >= lineTime:
		left := time.Duration(float64(now.Sub(p.stageStarted)) * float64(total-done) / float64(done))
		fmt.Fprintf(p.out, "%s: %s (%d%%, about %s left)\n",
			p.program, describe(), 100*done/total, left.Round(time.Second))
		p.shown = now
	}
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
