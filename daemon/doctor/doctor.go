// Package doctor looks for what would keep lund from working on a host. It changes nothing, so it
// calls neither iscsid nor multipathd, which a call would start, and lund only if that is running.
package doctor

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/volume"
)

// Verdict is how much a finding matters.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Note    Verdict = "note"    // worth knowing; many sound hosts have it
	Warning Verdict = "warning" // lund works, but less well, or will not after some event
	Error   Verdict = "error"   // something does not work now
)

// Finding is one problem, or the word that a check has found none.
type Finding struct {
	Check   string
	Verdict Verdict
	Code    string // empty for OK
	Detail  string
	Advice  string // empty for OK
}

// Machine is what the checks may look at.
type Machine struct {
	Root       string // stands before every path
	Privileged bool
	// Run returns all that a program prints, also if it fails, and exec.ErrNotFound if there is none.
	Run func(ctx context.Context, program string, args ...string) (string, error)
	// Has reports whether a program is installed.
	Has func(program string) bool
	// HasRoom reports whether a small file could be written in a directory.
	HasRoom func(dir string) bool
	// Reach opens and closes a TCP connection.
	Reach func(ctx context.Context, portal volume.Portal, iface string) error
	// Volumes asks a running lund how its volumes are. It never starts one, and returns none if lund is stopped.
	Volumes func(ctx context.Context) ([]Health, error)
}

func (m Machine) path(elem ...string) string { return filepath.Join(m.Root, filepath.Join(elem...)) }

// exam is one check under way.
type exam struct {
	Machine
	check    string
	findings []Finding
	units    func() (units, error)
	known    func() knowledge
}

func (e *exam) report(p problem, args ...any) {
	advice := p.advice
	if strings.Contains(advice, "%") {
		advice = fmt.Sprintf(advice, args...)
	}
	e.findings = append(e.findings, Finding{e.check, p.verdict, p.code, fmt.Sprintf(p.detail, args...), advice})
}

// A check's run returns what it has seen, which is shown unless it has reported a fault.
var checks = []struct {
	name      string
	needsRoot bool
	run       func(*exam, context.Context) string
}{
	{"modules", false, (*exam).modules},
	{"programs", false, (*exam).programs},
	{"versions", false, (*exam).versions},
	{"daemons", false, (*exam).daemons},
	{"unit-order", false, (*exam).unitOrder},
	{"mount-namespace", true, (*exam).mountNamespace},
	{"initiator", true, (*exam).initiator},
	{"multipath", true, (*exam).multipath},
	{"configuration", true, (*exam).configuration},
	{"records", true, (*exam).records},
	{"boot", true, (*exam).boot},
	{"lvm", true, (*exam).lvm},
	{"portals", true, (*exam).portals},
	{"volumes", false, (*exam).volumes},
}

// Examine runs every check, and returns at least one finding for each.
func Examine(ctx context.Context, m Machine) []Finding {
	units := sync.OnceValues(func() (units, error) { return m.readUnits(ctx) })
	known := sync.OnceValue(m.learn)
	results := make([][]Finding, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() {
			e := &exam{Machine: m, check: check.name, units: units, known: known}
			if check.needsRoot && !m.Privileged {
				e.report(notRoot)
				results[i] = e.findings
				return
			}
			seen := check.run(e, ctx)
			hasFault := slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Verdict != Note })
			if !hasFault {
				e.findings = slices.Insert(e.findings, 0, Finding{Check: check.name, Verdict: OK, Detail: seen})
			}
			results[i] = e.findings
		})
	}
	running.Wait()
	return slices.Concat(results...)
}
