package sysfs

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestStuckCallCostsOneGoroutineAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate Gate
		var started atomic.Int32
		stuck := make(chan struct{})
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			err := gate.Do(ctx, "sda", func() error { started.Add(1); <-stuck; return nil })
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		}
		if started.Load() != 1 {
			t.Errorf("%d calls were started", started.Load())
		}
		if err := gate.Do(t.Context(), "sdb", func() error { return nil }); err != nil {
			t.Error(err)
		}
		close(stuck)
		if n, err := Call(t.Context(), &gate, "sda", func() (int, error) { return 7, nil }); n != 7 || err != nil {
			t.Errorf("got %v, %v", n, err)
		}
	})
}

func TestWriteCreatesNothing(t *testing.T) {
	if err := Write("1", filepath.Join(t.TempDir(), "delete")); !Gone(err) {
		t.Errorf("got %v", err)
	}
}

func TestPlainWord(t *testing.T) {
	for word, want := range map[string]bool{
		"36001405abc": true, "1IET_0001#2": true, "dm-3": true,
		"": false, "..": false, "a b": false, `a"`: false, "a\nb": false, "a/b": false, "é": false, strings.Repeat("a", 128): false,
	} {
		if PlainWord(word) != want {
			t.Errorf("PlainWord(%q) is not %v", word, want)
		}
	}
}

func TestTidyLeavesOneHarmlessLine(t *testing.T) {
	if got := Tidy(" a\n\x1b[2Jb\xff\x00"); got != "a [2Jb?" {
		t.Errorf("got %q", got)
	}
}
