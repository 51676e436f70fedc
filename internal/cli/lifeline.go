package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"
)

// lifelineVariable names an inherited pipe whose other end the parent holds. The system
// closes that end however the parent dies, which no signal could tell us.
const lifelineVariable = "REMAP_LIFELINE_FD"

// graceTime is how long an orphan may take to remove its unfinished files.
const graceTime = 5 * time.Second

// withLifeline returns a context that ends when the pipe does.
func withLifeline(ctx context.Context) (context.Context, error) {
	text := os.Getenv(lifelineVariable)
	if text == "" {
		return ctx, nil
	}
	fd, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, fmt.Errorf("%s is %.50q, expected the number of a file descriptor", lifelineVariable, text)
	}
	pipe := os.NewFile(uintptr(fd), lifelineVariable)
	if info, err := pipe.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return nil, fmt.Errorf("%s is %d, which is not an open pipe", lifelineVariable, fd)
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, pipe)
		cancel()
		time.Sleep(graceTime)
		os.Exit(exitUnknown)
	}()
	return ctx, nil
}
