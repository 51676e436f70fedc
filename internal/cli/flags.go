package cli

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/dustin/go-humanize"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/job"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// parsed is a flag whose text a function turns into a value.
type parsed[T any] struct {
	target *T
	parse  func(string) (T, error)
}

func (p parsed[T]) String() string { return "" }
func (p parsed[T]) Type() string   { return "" }

func (p parsed[T]) Set(text string) (err error) {
	*p.target, err = p.parse(text)
	return err
}

// The back-quoted word of a usage text names the flag's value in the help.
func flagOf[T any](c *call, target *T, parse func(string) (T, error), name, usage string) {
	c.flags.Var(parsed[T]{target, parse}, name, usage)
}

// maxIDs bounds a list of ids, so that a mistyped range fails at once.
const maxIDs = 1 << 24

// parseIDs reads a list such as "3,7,10-19", keeping its order.
func parseIDs(list string) ([]uint32, error) {
	var ids []uint32
	seen := roaring.New()
	for item := range strings.SplitSeq(list, ",") {
		firstText, lastText, isRange := strings.Cut(item, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.ParseUint(strings.TrimSpace(firstText), 10, 32)
		last, lastErr := strconv.ParseUint(strings.TrimSpace(lastText), 10, 32)
		switch {
		case firstErr != nil || lastErr != nil || last < first || last > rowmap.MaxFragmentID:
			return nil, fmt.Errorf("%.40q is neither a fragment id nor a rising range such as 10-19", item)
		case uint64(len(ids))+last-first >= maxIDs:
			return nil, fmt.Errorf("more than the limit of %d ids", maxIDs)
		}
		for id := first; id <= last; id++ {
			if !seen.CheckedAdd(uint32(id)) {
				return nil, fmt.Errorf("fragment %d is listed twice", id)
			}
			ids = append(ids, uint32(id))
		}
	}
	return ids, nil
}

// parseNames reads a list such as a,b. A name with a comma in it goes in double quotes.
func parseNames(list string) ([]string, error) {
	reader := csv.NewReader(strings.NewReader(list))
	reader.TrimLeadingSpace = true
	lines, err := reader.ReadAll()
	if err != nil || len(lines) != 1 || slices.Contains(lines[0], "") {
		return nil, errors.New(`expected names with commas between them, such as region,day or "a,b",c`)
	}
	return lines[0], nil
}

// parseCount reads a decimal number. The flag library would take 010 for octal.
func parseCount[T int | int64 | uint64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := strconv.ParseUint(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
		if err != nil || value < uint64(least) || value > uint64(most) {
			return 0, fmt.Errorf("expected a whole number from %d to %d", least, most)
		}
		return T(value), nil
	}
}

var rowsPattern = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) ?([kKmMgG]i?)$`)

var rowUnits = map[string]int64{"k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}

// parseRows is parseCount that also takes a unit, as in 10k, 1.5M or 1Mi.
func parseRows[T int | int64 | uint64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		if parts := rowsPattern.FindStringSubmatch(strings.TrimSpace(text)); parts != nil {
			rows, _ := new(big.Rat).SetString(parts[1]) // the pattern has checked it
			text = rows.Mul(rows, big.NewRat(rowUnits[strings.ToLower(parts[2])], 1)).RatString()
		}
		rows, err := parseCount(least, most)(text)
		if err != nil {
			return 0, fmt.Errorf("%w, such as 5000, 10k or 1M", err)
		}
		return rows, nil
	}
}

func parseFileSize(text string) (int64, error) {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes < 1<<10 || bytes > 1<<50 {
		return 0, errors.New("expected a size of at least 1KiB, such as 512MB or 1GiB")
	}
	return int64(bytes), nil
}

var parseVersion = parseCount[uint64](1, math.MaxInt64)

func parseMemory(text string) (int64, error) {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes < 1<<20 || bytes > 1<<50 {
		return 0, errors.New("expected a size of at least 1MiB, such as 256MiB or 4GiB")
	}
	return int64(bytes), nil
}

// parseAge also takes days, as in 7d or 1.5d.
func parseAge(text string) (time.Duration, error) {
	hours, inDays := strings.CutSuffix(strings.TrimSpace(text), "d")
	unit := time.Duration(1)
	if inDays {
		hours += "h"
		unit = 24
	}
	age, err := time.ParseDuration(hours)
	if err != nil || age < 0 || age > math.MaxInt64/unit {
		return 0, errors.New("expected a length of time, such as 90m, 6h or 7d")
	}
	return age * unit, nil
}

type runtimeFlags struct {
	threads int
	memory  int64
}

// resourceFlags declares the flags of a command that can run long.
func (c *call) resourceFlags() {
	c.runtime.memory = sweep.DefaultMemory
	flagOf(c, &c.runtime.threads, parseCount(1, 4096), "threads", "use up to `N` cores (default all)")
	flagOf(c, &c.runtime.memory, parseMemory, "memory", "keep to about `SIZE` of memory (default 1GiB)")
}

// start returns the options that every job takes.
func (c *call) start() job.Runtime {
	c.bar.start(c.Err, c.program)
	if c.runtime.threads > 0 {
		runtime.GOMAXPROCS(min(c.runtime.threads, runtime.NumCPU()))
	}
	if c.runtime.memory > 0 {
		debug.SetMemoryLimit(mem.Budget(c.runtime.memory).HeapLimit())
	}
	return job.Runtime{
		Threads:        c.runtime.threads,
		Memory:         c.runtime.memory,
		Warn:           c.warn,
		Progress:       c.bar.update,
		Copying:        c.bar.copying,
		StorageOptions: c.storage.options,
		Traffic:        &c.storage.traffic,
	}
}

// roomyMemory is the least with which a command collects less often. Garbage may then fill the heap up to its limit,
// which for a small --memory lies well above that.
const roomyMemory = 256 << 20

func (c *call) inputFlags(in *job.Input, defaultColumn string) {
	in.Stream = c.In
	c.flags.StringVar(&in.Column, "column", "",
		"read the column `NAME`, or the one with that number from 1 (default "+defaultColumn+")")
	c.flags.StringVar(&in.Format, "input-format", "",
		"the input's `FORMAT`, needed for raw numbers on a stream: "+strings.Join(numfile.InputFormats, ", "))
	c.flags.StringVar(&in.BlankLines, "blank-lines", "", "the `MEANING` of an empty line in text: null or skip")
}

func (c *call) sourcesFlag(sources *[]rowmap.Source, usage string) {
	flagOf(c, sources, rowmap.ParseSources, "sources", "the sources in order as `ID:ROWS,...`, "+usage)
}

func (c *call) destinationIDsFlag(ids *[]uint32) {
	flagOf(c, ids, parseIDs, "destination-ids", "the destinations' fragment `IDS` in label order, such as 3,7,10-19")
}

func (c *call) mapFlags(path *string, sources *[]rowmap.Source) {
	c.flags.StringVar(path, "map", "", "the row map `MAP`")
	c.sourcesFlag(sources, "for a map that does not note them")
}

// flagHelp lists the flags. Switches are shown bare, as people type them.
func (c *call) flagHelp() string {
	const value = "[=true|false]"
	return strings.ReplaceAll(c.flags.FlagUsagesWrapped(100), value, strings.Repeat(" ", len(value)))
}
