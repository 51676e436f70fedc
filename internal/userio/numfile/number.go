package numfile

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

func (k Kind) outOfRange(value any) error {
	return fmt.Errorf("%s %v is out of range, expected 0 to %d", k.noun, value, k.highest)
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

func fromInteger[T integer](k Kind, value T) (uint64, error) {
	if value < 0 || uint64(value) > k.highest {
		return 0, k.outOfRange(value)
	}
	return uint64(value), nil
}

// fromFloat takes a float with the given number of significant bits. NaN is null.
func fromFloat(k Kind, value float64, precision int) (uint64, error) {
	switch {
	case math.IsNaN(value):
		return Null, nil
	case value < 0 || value > float64(k.highest):
		return 0, k.outOfRange(value)
	case value != math.Trunc(value):
		return 0, fmt.Errorf("%s %v is not a whole number", k.noun, value)
	case value >= math.Ldexp(1, precision):
		return 0, fmt.Errorf("%s %.0f is too large for its floating-point type and may have been rounded; "+
			"store it as an integer", k.noun, value)
	}
	return uint64(value), nil
}

var nullWords = []string{"", "null", "na", "nan", "-nan", "n/a", "#n/a", "<na>", "none", `\n`}

func isNullWord(text string) bool { return slices.Contains(nullWords, strings.ToLower(text)) }

// parseDigits is the quick way for a plain number.
func parseDigits[T string | []byte](text T) (value uint64, ok bool) {
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		value = value*10 + uint64(digit)
	}
	return value, 0 < len(text) && len(text) < 20
}

var (
	// Separators between groups of three digits, which spreadsheets add.
	grouped = regexp.MustCompile(`^[1-9]\d{0,2}((,\d{3})+|(\.\d{3})+|([ '’_\x{A0}\x{202F}]\d{3})+)$`)
	decimal = regexp.MustCompile(`^([+-]?)(\d*)(?:[.,](\d*))?(?:[eE]([+-]?\d{1,3}))?$`)
	// A spreadsheet keeps a long number whole as ="123" or '123.
	keptAsText = regexp.MustCompile(`^(?:="(.*)"|'([^']*)'?)$`)
)

// fromText takes a trimmed cell. With commaGroups, "1,234" is known to be 1234.
func fromText(k Kind, text string, commaGroups bool) (uint64, error) {
	if value, ok := parseDigits(text); ok {
		return fromInteger(k, value)
	}
	if isNullWord(text) {
		return Null, nil
	}
	if whole, found := strings.CutSuffix(text, ".0"); found {
		if value, ok := parseDigits(whole); ok && value < 1<<53 {
			return fromInteger(k, value)
		}
	}
	if fragment, offset, found := strings.Cut(text, ":"); found && k == Addresses {
		return fromPair(text, fragment, offset)
	}
	text = width.Narrow.String(text)
	if match := keptAsText.FindStringSubmatch(text); match != nil {
		text = match[1] + match[2]
	}
	if hex, found := strings.CutPrefix(strings.ToLower(text), "0x"); found {
		if value, err := strconv.ParseUint(hex, 16, 64); err == nil {
			return fromInteger(k, value)
		}
	}
	if grouped.MatchString(text) {
		if strings.Count(text, ".") == 1 || strings.Count(text, ",") == 1 && !commaGroups {
			return 0, fmt.Errorf("%s %q is ambiguous: it may have a decimal or a thousands separator; "+
				"write it without one", k.noun, text)
		}
		text = digitsOf(text)
	}
	return fromDecimal(k, text)
}

func digitsOf(text string) string {
	return strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, text)
}

func fromPair(text, fragmentText, offsetText string) (uint64, error) {
	fragment, fragmentErr := strconv.ParseUint(strings.TrimSpace(fragmentText), 10, 32)
	offset, offsetErr := strconv.ParseUint(strings.TrimSpace(offsetText), 10, 32)
	if fragmentErr != nil || offsetErr != nil {
		return 0, fmt.Errorf("%.60q is not FRAGMENT:OFFSET with two whole numbers below 2^32", text)
	}
	return fragment<<32 | offset, nil
}

// fromDecimal works on the digits, so that nothing is rounded.
func fromDecimal(k Kind, text string) (uint64, error) {
	match := decimal.FindStringSubmatch(text)
	if match == nil || match[2]+match[3] == "" {
		return 0, fmt.Errorf("%s %.60q is not a number", k.noun, text)
	}
	sign, whole, fraction := match[1], match[2], match[3]
	digits := whole + fraction
	exponent, _ := strconv.Atoi(match[4]) // 0 if there is none
	zeros := exponent - len(fraction)
	if zeros < 0 {
		cut := max(0, len(digits)+zeros)
		if strings.Trim(digits[cut:], "0") != "" {
			return 0, fmt.Errorf("%s %.60s is not a whole number", k.noun, text)
		}
		digits = digits[:cut]
	}
	value, err := strconv.ParseUint("0"+digits+strings.Repeat("0", max(zeros, 0)), 10, 64)
	if err != nil || value > k.highest || sign == "-" && value != 0 {
		return 0, k.outOfRange(text[:min(len(text), 60)])
	}
	// A spreadsheet shows a long number as 4.29497E+09, and a float holds 53 bits.
	if zeros > 0 && value >= 1e9 || value >= 1<<53 && strings.ContainsAny(text, ".,eE") {
		return 0, fmt.Errorf("%s %s may have been rounded; export it as an integer with all its digits", k.noun, text)
	}
	return value, nil
}

// fromScaled takes a decimal type's value: unscaled times ten to the minus scale.
func fromScaled(k Kind, unscaled *big.Int, scale int32) (uint64, error) {
	if scale < 0 || scale > 76 {
		return 0, fmt.Errorf("a decimal scale of %d is not supported", scale)
	}
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	number := new(big.Rat).SetFrac(unscaled, unit)
	if number.IsInt() {
		return fromDecimal(k, number.Num().String())
	}
	return fromDecimal(k, number.FloatString(int(scale)))
}

// columnNumber returns the number that Column holds, or 0.
func (in Input) columnNumber() int {
	number, err := strconv.Atoi(in.Column)
	if err != nil {
		return 0
	}
	return max(number, 0)
}
