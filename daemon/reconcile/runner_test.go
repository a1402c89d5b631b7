package reconcile_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/reconcile"
)

type step = reconcile.Step[string]

// bench runs steps that take a second, and end with the error that is set for their kind.
type bench struct {
	*reconcile.Runner[string, string]
	group   *reconcile.Group
	errs    map[reconcile.Op]error
	started []reconcile.Op
	wakeAt  time.Time
}

func onBench(t *testing.T, story func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{errs: map[reconcile.Op]error{}}
		b.group = reconcile.NewGroup(reconcile.Owner{
			Ctx: t.Context(), Log: slog.New(slog.DiscardHandler), Go: func(do func()) { go do() },
			Wake: func() {}, WakeAt: func(at time.Time) { b.wakeAt = at },
			Explain: func(_ reconcile.Op, err error) error { return err },
		})
		b.Runner = reconcile.NewRunner(b.group, b.prepare)
		story(b)
	})
}

func (b *bench) prepare(s step, _ reconcile.Attempt) reconcile.Action[string] {
	b.started = append(b.started, s.Key.Op)
	err := b.errs[s.Key.Op]
	return func(ctx context.Context) (string, error) {
		if s.Args == "panic" {
			panic("a bug")
		}
		return s.Args, cmp.Or(blocking.Sleep(ctx, time.Second), err)
	}
}

// after lets time pass, and collects.
func (b *bench) after(d time.Duration) []reconcile.Outcome[string, string] {
	time.Sleep(d)
	synctest.Wait()
	return b.Collect()
}

// starts returns the kinds of step that a plan has started.
func (b *bench) starts(plan ...step) string {
	b.started = nil
	b.Start(time.Now(), plan)
	return fmt.Sprint(b.started)
}

func stepOf(op reconcile.Op, policy reconcile.Policy) step {
	policy.Retry = func(int, error) time.Duration { return time.Minute }
	return step{Key: reconcile.Key{Op: op}, Policy: policy, Args: "the result"}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestAStepRunsOnceAndThenPauses(t *testing.T) {
	onBench(t, func(b *bench) {
		scan := stepOf("scan", reconcile.Policy{})
		want(t, "the first plan", b.starts(scan), "[scan]")
		want(t, "while it runs", b.starts(scan), "[]")
		want(t, "its result", b.after(time.Second)[0].Result, "the result")
		want(t, "the group is busy", b.group.Busy(), false)
		want(t, "in its pause", b.starts(scan), "[]")
		b.after(time.Until(b.wakeAt))
		want(t, "when it is due", b.starts(scan), "[scan]")
	})
}

func TestWhatEndsAPause(t *testing.T) {
	for name, c := range map[string]struct {
		first, second reconcile.Policy
		err           error
		hurry         bool
		want          string
	}{
		"nothing":                {want: "[]"},
		"a routine success":      {first: reconcile.Policy{Routine: true}, want: "[scan]"},
		"not a routine failure":  {first: reconcile.Policy{Routine: true}, err: io.EOF, want: "[]"},
		"a new input":            {first: reconcile.Policy{Inputs: []uint64{1}}, second: reconcile.Policy{Inputs: []uint64{1, 2}}, want: "[scan]"},
		"not an input that went": {first: reconcile.Policy{Inputs: []uint64{1, 2}}, second: reconcile.Policy{Inputs: []uint64{1}}, want: "[]"},
		"Hurry":                  {err: io.EOF, hurry: true, want: "[scan]"},
	} {
		onBench(t, func(b *bench) {
			b.errs["scan"] = c.err
			b.starts(stepOf("scan", c.first))
			b.after(time.Second)
			b.Hurry(time.Now(), func(reconcile.Key, error) bool { return c.hurry })
			want(t, name, b.starts(stepOf("scan", c.second)), c.want)
		})
	}
}

func TestLocksHoldAcrossTheRunnersOfAGroup(t *testing.T) {
	onBench(t, func(b *bench) {
		device := []reconcile.Lock{"device"}
		upper := reconcile.NewRunner(b.group, b.prepare)
		upper.Start(time.Now(), []step{stepOf("format", reconcile.Policy{Takes: device})})
		check, scan := stepOf("check", reconcile.Policy{WaitsFor: device}), stepOf("scan", reconcile.Policy{})
		want(t, "beside the format", b.starts(check, scan), "[scan]")
		b.after(time.Second)
		upper.Collect()
		want(t, "after it", b.starts(check, scan), "[check]")
	})
}

func TestOnlyAStepWhosePolicySaysSoIsCancelledWhenItLeavesThePlan(t *testing.T) {
	onBench(t, func(b *bench) {
		b.starts(stepOf("log in", reconcile.Policy{CancelIfUnplanned: true}), stepOf("scan", reconcile.Policy{}))
		b.Prune(nil, func(reconcile.Key) bool { return false })
		want(t, "the steps that have ended", len(b.after(0)), 1)
		want(t, "the scan runs", b.History().Running("", "scan"), true)
		want(t, "the login's failure", b.History().Last("", "log in").Err, nil)
	})
}

func TestATimeoutAndAPanicAreFailures(t *testing.T) {
	onBench(t, func(b *bench) {
		faulty := stepOf("mount", reconcile.Policy{})
		faulty.Args = "panic"
		b.starts(stepOf("scan", reconcile.Policy{Timeout: time.Millisecond}), faulty)
		b.after(time.Millisecond)
		want(t, "the scan", b.History().Last("", "scan").Err, context.DeadlineExceeded)
		want(t, "the mount", b.History().Last("", "mount").Err.Error(), "internal error: a bug")
	})
}
