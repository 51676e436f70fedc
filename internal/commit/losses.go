package commit

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/txn"
)

// CheckLosses refuses any loss of coverage that withdraw does not allow. It judges a job when that
// is planned, and each attempt at its commit. Deferred is as in [Plan].
func CheckLosses(losses []txn.Loss, withdraw []string, deferred bool) error {
	var reasons, flags []string
	advice := ""
	for _, loss := range losses {
		if slices.Contains(withdraw, loss.Index) {
			continue
		}
		if loss.Untranslatable && deferred {
			advice = "To keep the index, run without --defer, which rewrites its files if its type allows that. "
		}
		// One reason for each index is enough, however many segments it has.
		if flag := "--withdraw " + strconv.Quote(loss.Index); !slices.Contains(flags, flag) {
			reasons = append(reasons, loss.Reason)
			flags = append(flags, flag)
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return errs.Unsupported("coverage would be lost: %s. %sTo accept scans of those rows, pass %s",
		strings.Join(reasons, "; and "), advice, strings.Join(flags, " "))
}

// checkLosses is the backstop: it goes by what the draft covers, whatever was planned.
func (c *planChange) checkLosses(_ context.Context, d *Draft) error {
	losses := slices.Clone(d.Applied.Lost)
	byAnotherWriter := false
	for i, loss := range losses {
		if slices.Contains(c.Withdraw, loss.Index) {
			d.warn(loss.Reason)
		} else if !txn.SameSegments(c.prepared.Indices, d.Before.Indices, loss.Index) {
			byAnotherWriter = true
			losses[i].Reason += fmt.Sprintf(" (the index changed after version %d)", c.prepared.Version())
		}
	}
	err := CheckLosses(losses, c.Withdraw, c.Deferred)
	if byAnotherWriter {
		return errs.Conflict("%s", err.Error())
	}
	return err
}
