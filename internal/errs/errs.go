// Package errs sorts errors into the classes that callers act on. Exit codes
// and the public sentinel errors both derive from it.
package errs

import (
	"errors"
	"fmt"
)

// The classes. errors.Is tells them apart; an error in none is an I/O failure.
var (
	// ErrCorrupt marks stored bytes that break their format's rules.
	ErrCorrupt = errors.New("damaged data")
	// ErrInvalid marks input that is well formed but does not fit the job.
	ErrInvalid = errors.New("invalid input")
	// ErrUsage marks options that contradict each other or are missing.
	ErrUsage = errors.New("wrong usage")
	// ErrUnsupported marks a job that is refused before it changes anything.
	ErrUnsupported = errors.New("refused")
	// ErrConflict marks a commit that lost to another writer.
	ErrConflict = errors.New("conflict with another writer")
	// ErrOutcomeUnknown marks a commit that may or may not have landed.
	ErrOutcomeUnknown = errors.New("unknown whether the commit landed")
)

type classed struct {
	error
	class error
}

func (e classed) Is(target error) bool { return target == e.class }
func (e classed) Unwrap() error        { return e.error }

// Corrupt formats an error of class ErrCorrupt.
func Corrupt(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrCorrupt}
}

// Invalid formats an error of class ErrInvalid.
func Invalid(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrInvalid}
}

// Usage formats an error of class ErrUsage.
func Usage(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrUsage}
}

// Unsupported formats an error of class ErrUnsupported.
func Unsupported(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrUnsupported}
}

// Conflict formats an error of class ErrConflict.
func Conflict(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrConflict}
}

// OutcomeUnknown formats an error of class ErrOutcomeUnknown.
func OutcomeUnknown(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrOutcomeUnknown}
}

// At puts the place where err arose in front of it. It returns nil for nil.
func At(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}
