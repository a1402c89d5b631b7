package volume

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxDuration keeps sums of durations, and the kernel's timers, far from overflow.
const maxDuration = 14 * 24 * time.Hour

// units turns the spellings that systemd takes into Go's.
var units = strings.NewReplacer(
	"msec", "ms", "seconds", "s", "second", "s", "secs", "s", "sec", "s", "minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h", "hr", "h")

// spaced is a space beside a unit. One between two numbers must not join them.
var spaced = regexp.MustCompile(`\s*([a-z]+)\s*`)

// ParseDuration reads a duration such as "30s", "1m30s" or "2 min", or a bare number of seconds.
func ParseDuration(text string) (time.Duration, error) {
	trimmed := strings.TrimSpace(text)
	if seconds, err := strconv.ParseFloat(trimmed, 64); err == nil {
		return Seconds(seconds)
	}
	d, err := time.ParseDuration(units.Replace(spaced.ReplaceAllString(strings.ToLower(trimmed), "$1")))
	if err != nil {
		return 0, Errorf(InvalidArgs, "%s is not a duration such as 30s or 2m", Quote(text))
	}
	return Seconds(d.Seconds())
}

// Seconds turns a number of seconds into a duration, if it is in range.
func Seconds(seconds float64) (time.Duration, error) {
	if math.IsNaN(seconds) || seconds < 0 || seconds > maxDuration.Seconds() {
		return 0, Errorf(InvalidArgs, "a duration must be between 0 and 14 days, not %v seconds", seconds)
	}
	return time.Duration(math.Round(seconds * float64(time.Second))), nil
}

// RideOut is how long I/O is held while no path works, before it fails.
type RideOut time.Duration

// Forever holds I/O until a path returns.
const Forever RideOut = math.MaxInt64

// ParseRideOut reads a duration or "forever".
func ParseRideOut(text string) (RideOut, error) {
	if strings.EqualFold(strings.TrimSpace(text), "forever") {
		return Forever, nil
	}
	d, err := ParseDuration(text)
	if err != nil {
		return 0, Errorf(InvalidArgs, `%w (or "forever")`, err)
	}
	return RideOut(d), nil
}

func (r RideOut) String() string {
	if r == Forever {
		return "forever"
	}
	return strconv.FormatFloat(time.Duration(r).Seconds(), 'f', -1, 64) + "s"
}

// MarshalText implements encoding.TextMarshaler.
func (r RideOut) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *RideOut) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRideOut(string(text))
	return err
}
