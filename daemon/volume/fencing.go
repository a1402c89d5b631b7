package volume

import (
	"strings"
	"time"
)

// Takeover says whether an exclusive attach may evict the LUN's holder. Later values do more.
type Takeover int

// The ways to take over.
const (
	Never  Takeover = iota
	IfDead          // if the holder does not defend it
	Force           // without asking the holder
)

var takeoverNames = []string{"never", "if-dead", "force"}

func (t Takeover) String() string { return takeoverNames[t] }

// ParseTakeover reads what String writes, in any letter case.
func ParseTakeover(text string) (Takeover, error) {
	for i, name := range takeoverNames {
		if strings.EqualFold(strings.TrimSpace(text), name) {
			return Takeover(i), nil
		}
	}
	return Never, Errorf(InvalidArgs, "%s is not never, if-dead or force", Quote(text))
}

// MaxFenced is the number of LUNs that one Fence may name.
const MaxFenced = 256

// Fence holds the options of a fence.
type Fence struct {
	ExpectedHolder string // a host id; empty accepts any
	Force          bool   // do not ask the holder
	Timeout        time.Duration
}

// Verdict is the result of one check of an array.
type Verdict string

// The verdicts.
const (
	CheckPassed  Verdict = "passed"
	CheckFailed  Verdict = "failed"
	CheckSkipped Verdict = "skipped"
)

// Finding is one check of an array.
type Finding struct {
	Check   string // a stable name, such as "persistence"
	Verdict Verdict
	Detail  string // for a person
}
