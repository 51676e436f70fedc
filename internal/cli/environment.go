package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rowremap/remap/internal/errs"
)

// optionsVariable has storage options as a JSON object. Unlike a command line, other users cannot read it.
const optionsVariable = "REMAP_STORAGE_OPTIONS"

// runInEnvironment puts the environment's storage options before the arguments, so that those win.
func (c command) runInEnvironment(ctx context.Context, program string, args []string, streams Streams) int {
	options, err := optionsInEnvironment()
	if err != nil {
		return failEarly(ctx, program, args, streams, err)
	}
	var flags []string
	for _, key := range slices.Sorted(maps.Keys(options)) {
		flags = append(flags, "--storage-option="+key+"="+options[key])
	}
	return c.run(ctx, program, append(flags, args...), streams)
}

func optionsInEnvironment() (map[string]string, error) {
	text := strings.TrimPrefix(os.Getenv(optionsVariable), "\uFEFF") // as "$(cat FILE)" passes it on
	if text == "" {
		return nil, nil
	}
	var options map[string]string
	if err := json.Unmarshal([]byte(text), &options); err != nil {
		// The decoder's error might quote a secret.
		return nil, errs.Usage(`%s is not a JSON object of strings, such as {"region": "eu-west-1"}`, optionsVariable)
	}
	return options, nil
}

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
