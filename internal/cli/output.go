package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/job"
)

// warningLog keeps a run's warnings for its JSON document. Any goroutine may add to it.
type warningLog struct {
	mu       sync.Mutex
	messages []string
}

func (l *warningLog) add(message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, message)
}

// all never returns nil, which JSON would show as null.
func (l *warningLog) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]string{}, l.messages...)
}

func (c *call) warn(message string) {
	message = store.Redact(message)
	c.warnings.add(message)
	c.bar.clear()
	fmt.Fprintf(c.Err, "%s: warning: %s\n", c.program, message)
}

// failureReport is the JSON document of a command that ends without a report of its own.
type failureReport struct {
	Error    string `json:"error"`
	ExitCode int    `json:"exit_code"`
	// Interrupted says that a signal or a closed lifeline is the cause, so the same command may well succeed.
	Interrupted bool `json:"interrupted"`
}

// finish reports an error, and returns the exit code.
func (c *call) finish(ctx context.Context, err error) int {
	c.bar.clear()
	if err == nil {
		return exitDone
	}
	failure := failureReport{Error: store.Redact(err.Error()), ExitCode: exitCode(err)}
	// Any other exit code says more than the interruption does, above all that a commit may have landed.
	if ctx.Err() != nil && failure.ExitCode == exitFailed {
		failure.Error = "interrupted"
		failure.Interrupted = true
	}
	fmt.Fprintf(c.Err, "%s: %s\n", c.program, failure.Error)
	if failure.ExitCode == exitUsage {
		fmt.Fprintf(c.Err, "See '%s --help'.\n", c.program)
	}
	if c.json && !c.printed {
		_ = c.print(failure, nil) // the exit code already says that the command failed
	}
	return failure.ExitCode
}

// print writes a report to standard output, as JSON or through describe.
func (c *call) print(report any, describe func(io.Writer)) error {
	c.bar.clear()
	c.printed = true
	if c.json {
		document, err := c.document(report)
		if err != nil {
			return err
		}
		_, err = c.Out.Write(document)
		return err
	}
	var text strings.Builder
	describe(&text)
	c.storage.describe(&text)
	_, err := io.WriteString(c.Out, text.String())
	return err
}

// endDocument ends a JSON object whose first members were too large for memory, and have been written already.
func (c *call) endDocument(report any) error {
	document, err := c.document(report)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(c.Out, ",%s", bytes.TrimPrefix(document, []byte("{")))
	return err
}

// commonMembers end every JSON document.
type commonMembers struct {
	Storage  job.TrafficReport `json:"storage,omitzero"`
	Warnings []string          `json:"warnings"`
}

// document returns one JSON object with the members of report, and then the common ones.
func (c *call) document(report any) ([]byte, error) {
	members, err := jsonMembers(report)
	if err != nil {
		return nil, err
	}
	common, err := jsonMembers(commonMembers{Storage: c.storage.traffic.Report(), Warnings: c.warnings.all()})
	if err != nil {
		return nil, err
	}
	if len(members) > 0 {
		members = append(members, ',')
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, slices.Concat([]byte("{"), members, common, []byte("}\n")), "", "  ")
	return indented.Bytes(), err
}

// jsonMembers encodes a struct or a map without its braces.
func jsonMembers(object any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(object); err != nil {
		return nil, err
	}
	members := bytes.TrimPrefix(encoded.Bytes(), []byte("{"))
	return bytes.TrimSuffix(members, []byte("}\n")), nil
}
